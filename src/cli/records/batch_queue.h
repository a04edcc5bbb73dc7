/* The records that wait to be written to one partition, in batches with consecutive sequence
 * numbers. A batch stays in the queue until the broker acknowledges it.
 * Threads: the main thread. */
#pragma once

#include "klamm/base/vec.h"
#include "klamm/record/builder.h"

struct kl_queued_batch {
    struct kl_buf data;
    struct kl_batch_header header;
    KL_VEC(int64_t) numbers; /* Each record's number in the input, for error messages. */
    size_t charged_bytes;    /* Its size before compression. */
};

struct kl_batch_queue {
    KL_VEC(struct kl_queued_batch *) sealed; /* Oldest first. */
    struct kl_queued_batch *open;            /* Still takes records, uncompressed. May be NULL. */

    /* Private. */
    struct kl_batch_header next_header;
    struct kl_batch_builder builder;
};

void kl_batch_queue_init(struct kl_batch_queue *queue, int64_t producer_id, int16_t producer_epoch,
                         enum kl_compression compression);
void kl_batch_queue_fini(struct kl_batch_queue *queue);

/* Copies the record into the open batch, ignoring its offset. Returns the bytes that this adds to
 * the batch's charged_bytes. */
size_t kl_batch_queue_add(struct kl_batch_queue *queue, const struct kl_record *record,
                          int64_t number);

/* Compresses the open batch, and moves it to the end of sealed. */
void kl_batch_queue_seal(struct kl_batch_queue *queue);

/* Frees the oldest sealed batch. */
void kl_batch_queue_pop(struct kl_batch_queue *queue);

/* Replaces the oldest sealed batch, which must have several records, with its two halves. Every
 * record keeps its sequence number. */
void kl_batch_queue_split(struct kl_batch_queue *queue);
