/* Builds small metadata records and batches for tests that read or commit them. */
#pragma once

#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"
#include "klamm/metadata/snapshot.h"
#include "unit.h"

/* The caller must release each returned buffer with kl_buf_fini. */
static inline struct kl_buf sample_record(const struct kl_schema *schema, const void *record)
{
    struct kl_buf value = { 0 };
    ck_assert(kl_metadata_record_encode(&value, schema, KL_METADATA_DEFAULT, record));
    return value;
}

static inline struct kl_buf sample_feature(const char *name, int16_t level)
{
    const struct kl_feature_level_record record = { kl_str_from(name), level };
    return sample_record(&kl_feature_level_record_schema, &record);
}

static inline struct kl_buf sample_version(void)
{
    return sample_feature("metadata.version", KL_METADATA_DEFAULT);
}

static inline struct kl_buf sample_topic(const char *name)
{
    const struct kl_topic_record record = { kl_str_from(name), kl_uuid_random() };
    return sample_record(&kl_topic_record_schema, &record);
}

static inline struct kl_buf sample_begin(void)
{
    return sample_record(&kl_begin_transaction_record_schema,
                         &kl_begin_transaction_record_defaults);
}

static inline struct kl_buf sample_end(void)
{
    return sample_record(&kl_end_transaction_record_schema, &kl_end_transaction_record_defaults);
}

/* Appends a batch with one record. Consumes value. */
static inline void sample_batch(struct kl_buf *log, int64_t offset, int32_t epoch,
                                struct kl_buf value)
{
    const struct kl_bytes bytes = kl_buf_bytes(&value);
    kl_metadata_write_batch(log, (struct kl_position){ offset, epoch }, 1000 + offset, &bytes, 1);
    kl_buf_fini(&value);
}

static inline bool has_topic(const struct kl_image *image, const char *name)
{
    return kl_image_topic(image, kl_str_from(name)) != NULL;
}
