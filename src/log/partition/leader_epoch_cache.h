/* The offset at which each leader epoch starts. Epochs and offsets both rise.
 * Threads: under the log's mutex. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/base/vec.h"
#include "klamm/log/log.h"

#define KL_EPOCHS_FILE "leader-epoch-checkpoint"

/* A zeroed list is empty. */
struct kl_epochs {
    KL_VEC(struct kl_epoch_offset) starts;
    /* The file differs in more than an epoch that has no records. Such an epoch is dropped on
     * loading anyway, so an election costs an idle partition no write. */
    bool is_dirty;
};

void kl_epochs_fini(struct kl_epochs *epochs);

/* Notes that epoch has reached offset, first dropping entries that contradict that. */
void kl_epochs_assign(struct kl_epochs *epochs, int32_t epoch, int64_t offset);

/* kl_epochs_assign for a batch that was appended. */
void kl_epochs_add_batch(struct kl_epochs *epochs, int32_t epoch, int64_t first_offset);

/* Forgets the epochs that start at or after offset. */
void kl_epochs_drop_from(struct kl_epochs *epochs, int64_t offset);

/* Forgets what lies below offset. */
void kl_epochs_drop_before(struct kl_epochs *epochs, int64_t offset);

/* Both fields are -1 if there is none. */
struct kl_epoch_offset kl_epochs_latest(const struct kl_epochs *epochs);
int32_t kl_epochs_at(const struct kl_epochs *epochs, int64_t offset);
struct kl_epoch_offset kl_epochs_end_of(const struct kl_epochs *epochs, int32_t epoch,
                                        int64_t log_end);

/* Leaves the list empty on failure. Blocks. */
KL_MUST_USE enum kl_status kl_epochs_read(struct kl_epochs *epochs, const char *path,
                                          struct kl_error *error);
void kl_epochs_format(const struct kl_epochs *epochs, struct kl_buf *out);
