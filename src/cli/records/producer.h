/* An idempotent producer for one topic, with acks=all. It writes each record once, and in order
 * within its partition, whichever brokers fail.
 * Threads: the main thread. */
#pragma once

#include "command.h"
#include "klamm/record/reader.h"

struct kl_cli_producer;

#define KL_ANY_PARTITION (-1)

/* Retains topic, which is NUL-terminated. Ends the process if it cannot get a producer id, or if
 * the topic does not exist. */
struct kl_cli_producer *kl_cli_producer_new(struct kl_cli *cli, const struct kl_str *topic,
                                            enum kl_compression compression);
void kl_cli_producer_free(struct kl_cli_producer *producer);

size_t kl_cli_producer_partition_count(const struct kl_cli_producer *producer);

/* Queues a copy of the record. number is its place in the input, for error messages. With
 * KL_ANY_PARTITION, the key chooses the partition, and records without one fill a batch for each
 * partition in turn. */
void kl_cli_producer_add(struct kl_cli_producer *producer, const struct kl_record *record,
                         int32_t partition, int64_t number);

/* Sends what can be sent now. A batch that is not full goes only if should_flush is set, or memory
 * is short. The responses arrive while the admin client's loop runs. It may block to fetch
 * metadata. */
void kl_cli_producer_send(struct kl_cli_producer *producer, bool should_flush);

/* Whether the caller must wait for responses before it adds more records. */
bool kl_cli_producer_is_full(const struct kl_cli_producer *producer);

/* Whether a partition has failed for good, which has been reported. Nothing more is sent. */
bool kl_cli_producer_has_failed(const struct kl_cli_producer *producer);

/* Whether every record is acknowledged or, after a failure, no response is awaited. */
bool kl_cli_producer_is_idle(const struct kl_cli_producer *producer);

/* The lowest number of a record that is not acknowledged, or -1. */
int64_t kl_cli_producer_first_unacknowledged(const struct kl_cli_producer *producer);

/* Prints how many records each partition has acknowledged. */
void kl_cli_producer_print_summary(const struct kl_cli_producer *producer);
