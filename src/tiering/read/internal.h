/* The state of the reader of the remote tier, and what the files of this folder call in each other.
 * Threads: any, but a function that blocks must not run on a loop. */
#pragma once

#include "klamm/remote/read.h"
#include "klamm/tiering/reader.h"
#include "klamm/tiering/tiering.h"

struct kl_tiered_reader {
    struct kl_remote_tier tier;
    struct kl_tiering *tiering;
    struct kl_remote_storage *storage;
    struct kl_executor *read_executor;
    struct kl_remote_loads *loads;
};

/* reader.c */

/* Explains the failure of a look-up at offset in the index of remote segments. Never returns
 * KL_AGAIN, which callers take to mean that a read is in progress. */
enum kl_status kl_tiered_lookup_status(enum kl_status status, int64_t offset,
                                       struct kl_error *error);

/* loads.c */

struct kl_remote_loads *kl_remote_loads_new(struct kl_tiered_reader *reader);
void kl_remote_loads_configure(struct kl_remote_loads *loads, const struct kl_config *config);
void kl_remote_loads_free(struct kl_remote_loads *loads);

/* The read callback of struct kl_remote_tier. */
enum kl_status kl_tiered_read(void *arg, struct kl_partition *partition, struct kl_log *log,
                              const struct kl_read_request *request, size_t max_load_bytes,
                              struct kl_read_result *result, struct kl_error *error);

/* batches.c */

/* Reads at least one batch into result->copy, and sets *last to the last offset and its epoch.
 * Call kl_read_result_fini whatever the status. Blocks. */
KL_MUST_USE enum kl_status
kl_tiered_read_batches(const struct kl_tiered_reader *reader, struct kl_partition *partition,
                       struct kl_log *log, const struct kl_read_request *request,
                       struct kl_read_result *result, struct kl_epoch_offset *last,
                       struct kl_error *error);

/* time_search.c and log_state.c: the other two callbacks. */

enum kl_status kl_tiered_find_time(void *arg, struct kl_log *log,
                                   const struct kl_time_search *search,
                                   struct kl_log_offsets offsets, bool may_use_store,
                                   struct kl_timed_offset *found, struct kl_error *error);
enum kl_status kl_tiered_load_state(void *arg, struct kl_log *log,
                                    const struct kl_remote_state_query *query,
                                    struct kl_remote_log_state *state, struct kl_error *error);
