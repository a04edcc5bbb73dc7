/* The settings for new objects, and the rate limit that all of a broker's uploads share.
 * Threads: any. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "klamm/config/config.h"

struct kl_uploader {
    int64_t chunk_bytes;
    bool compresses;
    bool skips_compressed; /* A segment whose first batch is compressed is stored as it is. */
    unsigned custom_field_mask;
    int64_t max_bytes_per_second; /* 0 for no limit. */

    pthread_mutex_t mutex;
    int64_t next_upload_ns; /* When the bytes uploaded so far are within the rate limit. */
};

KL_MUST_USE enum kl_status kl_uploader_new(const struct kl_config *config,
                                           struct kl_uploader **uploader, struct kl_error *error);

/* Accepts NULL. */
void kl_uploader_free(struct kl_uploader *uploader);

/* Blocks until size more bytes are within the rate limit. KL_CANCELLED if is_cancelled, which may
 * be NULL, is set before or during the wait. */
KL_MUST_USE enum kl_status kl_uploader_admit(struct kl_uploader *uploader, size_t size,
                                             const atomic_bool *is_cancelled,
                                             struct kl_error *error);
