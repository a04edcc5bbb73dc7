/* Reads a profile from AWS's shared files, ~/.aws/config and ~/.aws/credentials.
 * Threads: any that may block. */
#pragma once

#include "klamm/config/properties.h"

/* name is NULL for the profile that AWS_PROFILE names, or else "default". If the files or the
 * profile are missing, the result is empty. It is allocated in arena. */
KL_MUST_USE enum kl_status kl_aws_profile_read(const char *name, struct kl_arena *arena,
                                               struct kl_properties *profile,
                                               struct kl_error *error);

/* NULL if the key is missing or its value is empty. */
const char *kl_aws_profile_get(struct kl_properties profile, const char *key);
