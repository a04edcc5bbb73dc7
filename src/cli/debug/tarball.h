/* Writes a gzip-compressed tar file of regular files.
 * Threads: owner only. */
#pragma once

#include <zlib.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"

struct kl_tarball {
    gzFile file;
    int write_errno; /* Of the first write that failed, or 0. */
};

/* Creates the file, readable only by its owner. Fails if it exists. */
KL_MUST_USE enum kl_status kl_tarball_open(struct kl_tarball *tarball, const char *path,
                                           struct kl_error *error);

/* name must be shorter than 100 bytes. A failure is returned by kl_tarball_close. */
void kl_tarball_add(struct kl_tarball *tarball, const char *name, struct kl_bytes contents);

KL_MUST_USE enum kl_status kl_tarball_close(struct kl_tarball *tarball, struct kl_error *error);
