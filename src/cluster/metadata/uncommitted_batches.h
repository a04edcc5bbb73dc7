/* The batches that a broker has fetched and cannot yet apply. Kafka's controllers send records
 * before they are committed, and a new leader may take them back.
 * Threads: owner only. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/metadata/loader.h"

struct kl_uncommitted_batches {
    struct kl_loader *loader;
    struct kl_buf batches;  /* Those after the loader's position. */
    struct kl_position end; /* After the last of them. */
};

/* Consumes loader. */
void kl_uncommitted_batches_init(struct kl_uncommitted_batches *uncommitted,
                                 struct kl_loader *loader);
void kl_uncommitted_batches_fini(struct kl_uncommitted_batches *uncommitted);

/* Takes the whole batches in records. After a failure, which is the sender's, those before the
 * faulty one stay. */
KL_MUST_USE enum kl_status kl_uncommitted_batches_add(struct kl_uncommitted_batches *uncommitted,
                                                      struct kl_bytes records,
                                                      struct kl_error *error);

/* Applies what lies below the high watermark. Fails as kl_loader_apply does. */
KL_MUST_USE enum kl_status kl_uncommitted_batches_commit(struct kl_uncommitted_batches *uncommitted,
                                                         int64_t high_watermark,
                                                         struct kl_error *error);

/* Drops what lies beyond the leader's end of an epoch. False if the logs cannot be reconciled
 * that way, since they differ in records that were applied. */
bool kl_uncommitted_batches_truncate(struct kl_uncommitted_batches *uncommitted,
                                     struct kl_position epoch_end);
