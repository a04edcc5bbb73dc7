/* The offset at which each leader epoch starts. Epochs and offsets both rise.
 * Threads: under the log's mutex. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/base/vec.h"
#include "klamm/log/log.h"

#define KL_EPOCH_CHECKPOINT_FILE "leader-epoch-checkpoint"

/* A zeroed list is empty. */
struct kl_epoch_cache {
    KL_VEC(struct kl_epoch_offset) starts;
    /* The file differs in more than an epoch that has no records. Such an epoch is dropped on
     * loading anyway, so an election costs an idle partition no write. */
    bool is_dirty;
};

void kl_epoch_cache_fini(struct kl_epoch_cache *epochs);

/* Notes that epoch has reached offset, first dropping entries that contradict that. */
void kl_epoch_cache_assign(struct kl_epoch_cache *epochs, int32_t epoch, int64_t offset);

/* kl_epoch_cache_assign for a batch that was appended. */
void kl_epoch_cache_add_batch(struct kl_epoch_cache *epochs, int32_t epoch, int64_t first_offset);

/* Forgets the epochs that start at or after offset. */
void kl_epoch_cache_truncate_from_end(struct kl_epoch_cache *epochs, int64_t offset);

/* Forgets what lies below offset. */
void kl_epoch_cache_truncate_from_start(struct kl_epoch_cache *epochs, int64_t offset);

/* Both fields are -1 if there is none. */
struct kl_epoch_offset kl_epoch_cache_latest(const struct kl_epoch_cache *epochs);
int32_t kl_epoch_cache_at(const struct kl_epoch_cache *epochs, int64_t offset);
struct kl_epoch_offset kl_epoch_cache_end_of(const struct kl_epoch_cache *epochs, int32_t epoch,
                                             int64_t log_end);

/* Leaves the list empty on failure. Blocks. */
KL_MUST_USE enum kl_status kl_epoch_cache_read(struct kl_epoch_cache *epochs, const char *path,
                                               struct kl_error *error);
void kl_epoch_cache_format(const struct kl_epoch_cache *epochs, struct kl_buf *out);
