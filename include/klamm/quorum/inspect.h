/* Reads the metadata log in a log directory without locking or changing it, so it is safe to use
 * while Kafka runs on that directory.
 * Threads: any. Every function blocks. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/metadata/image.h"

/* Whether a Kafka node has ever used the metadata log in that log directory. */
bool kl_inspect_metadata_used_by_kafka(const char *metadata_dir);

/* Builds an image from the newest snapshot and all the log after it, committed or not. The caller
 * releases *image, which is empty if there is no log. Returns KL_UNSUPPORTED for a record or a
 * metadata.version that Klamm does not know. */
KL_MUST_USE enum kl_status kl_inspect_metadata_image(const char *metadata_dir,
                                                     const struct kl_image **image,
                                                     struct kl_error *error);
