/* Writes a snapshot in pieces to a temporary file, and then adds the file to the snapshot store.
 * A writer is a plain value that holds no descriptor, so it can be copied or dropped. The file of a
 * dropped writer is overwritten by the next download, or deleted at the next start.
 * Threads: owner only. Functions that can fail block. */
#pragma once

#include "metadata_log/snapshot_store.h"

struct kl_snapshot_writer {
    struct kl_snapshot_store *store;
    struct kl_position id;
    bool is_download; /* A download may run while this node writes a snapshot of its own. */
    int64_t size_bytes;
};

struct kl_snapshot_writer kl_snapshot_writer_for_download(struct kl_snapshot_store *store,
                                                          struct kl_position id);

KL_MUST_USE enum kl_status kl_snapshot_writer_append(struct kl_snapshot_writer *writer,
                                                     struct kl_bytes piece, struct kl_error *error);

/* Loads what has been written. */
KL_MUST_USE enum kl_status kl_snapshot_writer_load(const struct kl_snapshot_writer *writer,
                                                   struct kl_loader **loader,
                                                   struct kl_error *error);

/* Makes the snapshot durable, and adds it to the store. */
KL_MUST_USE enum kl_status kl_snapshot_writer_commit(const struct kl_snapshot_writer *writer,
                                                     struct kl_error *error);

/* Deletes what has been written. */
void kl_snapshot_writer_discard(const struct kl_snapshot_writer *writer);
