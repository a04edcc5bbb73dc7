/* Buffers the metadata batches that the broker has fetched but that are not committed yet. Kafka's
 * controllers send records above the high watermark, and a new leader may truncate those.
 * Threads: owner only. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/metadata/loader.h"

struct kl_uncommitted_batches {
    struct kl_loader *loader;
    struct kl_buf batches;  /* Fetched, but not yet applied to the loader. */
    struct kl_position end; /* The log end offset and epoch, including batches. */
};

/* Consumes loader. */
void kl_uncommitted_batches_init(struct kl_uncommitted_batches *uncommitted,
                                 struct kl_loader *loader);
void kl_uncommitted_batches_fini(struct kl_uncommitted_batches *uncommitted);

/* Buffers the complete batches in records. Fails if the controller sent a corrupt or out-of-order
 * batch; the batches before that one are kept. */
KL_MUST_USE enum kl_status kl_uncommitted_batches_add(struct kl_uncommitted_batches *uncommitted,
                                                      struct kl_bytes records,
                                                      struct kl_error *error);

/* Applies the batches below the high watermark to the loader. Fails as kl_loader_apply does. */
KL_MUST_USE enum kl_status kl_uncommitted_batches_commit(struct kl_uncommitted_batches *uncommitted,
                                                         int64_t high_watermark,
                                                         struct kl_error *error);

/* Drops the batches beyond epoch_end, the diverging epoch from the leader's response. Returns false
 * if that cannot reconcile the logs, because they differ in records that were already applied. */
bool kl_uncommitted_batches_truncate(struct kl_uncommitted_batches *uncommitted,
                                     struct kl_position epoch_end);
