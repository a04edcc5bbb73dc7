/* The leader epoch cache (KIP-101): the start offset of each leader epoch. Both the epochs and the
 * offsets increase.
 * Threads: under the log's mutex. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/base/vec.h"
#include "klamm/log/log.h"

#define KL_EPOCH_CHECKPOINT_FILE "leader-epoch-checkpoint"

/* A zeroed cache is empty. */
struct kl_epoch_cache {
    KL_VEC(struct kl_epoch_offset) starts;
    /* The checkpoint file needs rewriting. A new epoch that has no records does not set this,
     * because loading drops such an epoch anyway. So a leader election causes no write on an idle
     * partition. */
    bool is_dirty;
};

void kl_epoch_cache_fini(struct kl_epoch_cache *epochs);

/* Records that epoch starts at offset, unless it is already known to start earlier. First removes
 * the entries that conflict with it. */
void kl_epoch_cache_assign(struct kl_epoch_cache *epochs, int32_t epoch, int64_t offset);

/* kl_epoch_cache_assign for an appended batch. Marks the cache dirty if it is the epoch's first
 * batch. */
void kl_epoch_cache_add_batch(struct kl_epoch_cache *epochs, int32_t epoch, int64_t first_offset);

/* Removes the epochs that start at or after offset. */
void kl_epoch_cache_truncate_from_end(struct kl_epoch_cache *epochs, int64_t offset);

/* Removes the epochs that end at or before offset, and makes the first remaining epoch start no
 * earlier than offset. */
void kl_epoch_cache_truncate_from_start(struct kl_epoch_cache *epochs, int64_t offset);

/* Both fields are -1 if the cache is empty. */
struct kl_epoch_offset kl_epoch_cache_latest(const struct kl_epoch_cache *epochs);
int32_t kl_epoch_cache_at(const struct kl_epoch_cache *epochs, int64_t offset);
struct kl_epoch_offset kl_epoch_cache_end_of(const struct kl_epoch_cache *epochs, int32_t epoch,
                                             int64_t log_end);

/* Loads the checkpoint file. Leaves the cache empty on failure. Blocks. */
KL_MUST_USE enum kl_status kl_epoch_cache_read(struct kl_epoch_cache *epochs, const char *path,
                                               struct kl_error *error);

/* Adds the entries in the text of a checkpoint file. Returns false if it is malformed. */
bool kl_epoch_cache_parse(struct kl_epoch_cache *epochs, struct kl_str text);
void kl_epoch_cache_format(const struct kl_epoch_cache *epochs, struct kl_buf *out);
