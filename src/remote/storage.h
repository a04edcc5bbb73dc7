/* The fields of struct kl_remote_storage.
 * Threads: immutable. Each part has its own lock. */
#pragma once

#include "format/keyring.h"
#include "klamm/remote/storage.h"

struct kl_remote_storage {
    struct kl_objectstore *store;
    struct kl_keyring *keyring;
    struct kl_uploader *uploader;
    struct kl_remote_caches *caches;
    struct kl_read_positions *positions;
};
