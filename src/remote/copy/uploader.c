/* Reads the settings for new objects, and applies the upload rate limit. */
#include "copy/uploader.h"

#include <inttypes.h>
#include <time.h>

#include "format/chunk_index.h"
#include "klamm/base/clock.h"

#define NS_PER_SECOND INT64_C(1000000000)
#define CANCEL_POLL_NS (NS_PER_SECOND / 20)

enum kl_status kl_uploader_new(const struct kl_config *config, struct kl_uploader **uploader,
                               struct kl_error *error)
{
    const int64_t chunk_bytes = kl_config_long(config, KL_SET_RSM_CHUNK_SIZE);
    const bool compresses = kl_config_bool(config, KL_SET_RSM_COMPRESSION_ENABLED);
    const bool skips_compressed = kl_config_bool(config, KL_SET_RSM_COMPRESSION_HEURISTIC_ENABLED);
    if ((compresses || kl_config_bool(config, KL_SET_RSM_ENCRYPTION_ENABLED)) &&
        chunk_bytes > KL_MAX_TRANSFORMED_CHUNK_BYTES) {
        return kl_fail(error, KL_INVALID,
                       "rsm.config.chunk.size may be at most %" PRId64
                       " with compression or encryption",
                       KL_MAX_TRANSFORMED_CHUNK_BYTES);
    }
    if (compresses && chunk_bytes < KL_MIN_COMPRESSED_CHUNK_BYTES) {
        return kl_fail(error, KL_INVALID,
                       "rsm.config.chunk.size must be at least %d with compression",
                       KL_MIN_COMPRESSED_CHUNK_BYTES);
    }
    if (skips_compressed && !compresses) {
        return kl_fail(error, KL_INVALID,
                       "rsm.config.compression.heuristic.enabled needs "
                       "rsm.config.compression.enabled=true");
    }
    *uploader = KL_NEW(struct kl_uploader);
    **uploader = (struct kl_uploader){
        .chunk_bytes = chunk_bytes,
        .compresses = compresses,
        .skips_compressed = skips_compressed,
        .custom_field_mask =
            (unsigned)kl_config_value(config, KL_SET_RSM_CUSTOM_METADATA_FIELDS)->number,
        .max_bytes_per_second = kl_config_long(config, KL_SET_RSM_UPLOAD_RATE_LIMIT),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    return KL_OK;
}

void kl_uploader_free(struct kl_uploader *uploader)
{
    if (uploader) {
        pthread_mutex_destroy(&uploader->mutex);
        free(uploader);
    }
}

/* Returns when the caller may upload size bytes, and makes later uploads wait for them. */
static int64_t reserve(struct kl_uploader *uploader, size_t size)
{
    const int64_t now_ns = kl_monotonic_ns();
    pthread_mutex_lock(&uploader->mutex);
    const int64_t start_ns = KL_MAX(uploader->next_upload_ns, now_ns);
    uploader->next_upload_ns =
        start_ns + (int64_t)size * NS_PER_SECOND / uploader->max_bytes_per_second;
    pthread_mutex_unlock(&uploader->mutex);
    return start_ns;
}

enum kl_status kl_uploader_admit(struct kl_uploader *uploader, size_t size,
                                 const atomic_bool *is_cancelled, struct kl_error *error)
{
    const int64_t start_ns = uploader->max_bytes_per_second > 0 ? reserve(uploader, size) : 0;
    while (!is_cancelled || !atomic_load(is_cancelled)) {
        const int64_t wait_ns = start_ns - kl_monotonic_ns();
        if (wait_ns <= 0) {
            return KL_OK;
        }
        nanosleep(&(struct timespec){ .tv_nsec = KL_MIN(wait_ns, CANCEL_POLL_NS) }, NULL);
    }
    return kl_fail(error, KL_CANCELLED, "the copy was cancelled");
}
