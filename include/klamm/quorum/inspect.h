/* Reads the metadata in a directory without locking or changing it, so Kafka may be running on it.
 * Threads: any. Everything here blocks. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/metadata/image.h"

/* Whether Kafka has ever run on the metadata log in that log directory. */
bool kl_inspect_metadata_is_kafkas(const char *metadata_dir);

/* The newest snapshot and all the log after it, committed or not. The caller releases *image,
 * which is empty if there is no log. KL_UNSUPPORTED for a record or a metadata.version that Klamm
 * does not know. */
KL_MUST_USE enum kl_status kl_inspect_metadata_image(const char *metadata_dir,
                                                     const struct kl_image **image,
                                                     struct kl_error *error);
