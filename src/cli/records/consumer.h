/* Fetches the assigned partitions from their leaders, and prints their records in order.
 * Threads: the main thread. */
#pragma once

#include "klamm/base/map.h"
#include "records/cursor.h"
#include "records/record_printer.h"

struct kl_cli_consumer {
    struct kl_cli *cli;
    struct kl_cli_consumer_options options;
    struct kl_leaders leaders;
    struct kl_record_printer *printer;
    struct kl_cursor_list cursors;

    /* Private. */
    struct kl_map cursors_by_partition;
    KL_VEC(struct kl_pending_fetch *) fetches; /* At most one for each broker. */
    size_t first_to_fetch;
    int64_t printed_count;
};

/* Retains printer and topics, which is as for kl_leaders_init. No partition is assigned yet. */
void kl_cli_consumer_init(struct kl_cli_consumer *consumer, struct kl_cli *cli,
                          struct kl_str_array topics, const struct kl_cli_consumer_options *options,
                          struct kl_record_printer *printer);
void kl_cli_consumer_fini(struct kl_cli_consumer *consumer);

/* Finds or adds a partition's cursor. NULL if the metadata has no such partition. */
struct kl_cursor *kl_cli_consumer_cursor(struct kl_cli_consumer *consumer,
                                         struct kl_named_partition name);

/* Sends the fetches that are due, waits briefly for responses, and prints their records. The
 * cursors change only during this call. */
void kl_cli_consumer_poll(struct kl_cli_consumer *consumer);

/* Whether --count records are printed, or the output has failed. */
bool kl_cli_consumer_must_stop(const struct kl_cli_consumer *consumer);

/* Whether any assigned partition has more to read. */
bool kl_cli_consumer_has_work(const struct kl_cli_consumer *consumer);
