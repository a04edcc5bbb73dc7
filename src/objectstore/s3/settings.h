/* What the S3 back end takes from the settings, the AWS_* variables and the AWS profile.
 * Threads: any that may block. */
#pragma once

#include "aws/credentials.h"
#include "klamm/config/config.h"

struct kl_s3_settings {
    const char *bucket;
    const char *bucket_url; /* With the bucket in its host or its path, and a final slash. */
    const char *endpoint;
    struct kl_aws_options aws;
    const char *storage_class; /* NULL for the standard class. */
    size_t part_bytes;
    int64_t retry_ms;
    int64_t attempt_timeout_ms; /* 0 for none. */
    bool verifies_certificate;
};

/* The text is allocated in arena. */
KL_MUST_USE enum kl_status kl_s3_settings_read(const struct kl_config *config, const char *bucket,
                                               struct kl_arena *arena,
                                               struct kl_s3_settings *settings,
                                               struct kl_error *error);
