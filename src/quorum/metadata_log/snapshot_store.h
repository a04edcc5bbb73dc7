/* Manages the snapshot files in __cluster_metadata-0 (KIP-630), and applies retention to them and
 * to the metadata log.
 * Threads: any. Functions marked "Blocks" must not run on an event loop. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/metadata/loader.h"
#include "klamm/quorum/handover.h"

struct kl_snapshot_store;
struct kl_log;

struct kl_snapshot_file {
    struct kl_position id;
    int64_t size_bytes;
    int64_t written_ms;
};

/* Parses a file name that starts with "<offset>-<epoch>". *suffix gets the rest of the name. */
bool kl_snapshot_file_parse_name(struct kl_str name, struct kl_position *id, struct kl_str *suffix);

/* Loads a snapshot file, reading a piece at a time. Blocks. */
KL_MUST_USE enum kl_status kl_snapshot_file_load(const char *path, struct kl_position id,
                                                 struct kl_loader **loader, struct kl_error *error);

/* Lists the snapshots in the directory of log, and deletes incomplete ones. Retains log. Blocks. */
KL_MUST_USE enum kl_status kl_snapshot_store_open(struct kl_log *log,
                                                  struct kl_snapshot_store **store,
                                                  struct kl_error *error);

/* Does nothing for NULL. */
void kl_snapshot_store_free(struct kl_snapshot_store *store);

/* Finds the newest snapshot whose offset is below end_offset. */
bool kl_snapshot_store_newest(struct kl_snapshot_store *store, int64_t end_offset,
                              struct kl_snapshot_file *file);
bool kl_snapshot_store_find(struct kl_snapshot_store *store, struct kl_position id,
                            struct kl_snapshot_file *file);

/* The path of a snapshot's file. The caller frees it. */
char *kl_snapshot_store_path(const struct kl_snapshot_store *store, struct kl_position id);

/* Reads size bytes of a snapshot from position, and appends them to out. Blocks. */
KL_MUST_USE enum kl_status kl_snapshot_store_read(const struct kl_snapshot_store *store,
                                                  struct kl_position id, int64_t position,
                                                  size_t size, struct kl_buf *out,
                                                  struct kl_error *error);

/* Durably renames the synced file at path to be the snapshot with that id. Blocks. */
KL_MUST_USE enum kl_status kl_snapshot_store_adopt(struct kl_snapshot_store *store,
                                                   const char *path, struct kl_position id,
                                                   int64_t size_bytes, struct kl_error *error);

/* Tells the log directory about a failed write, as kl_log_report does. Returns status. */
enum kl_status kl_snapshot_store_report(struct kl_snapshot_store *store, enum kl_status status,
                                        struct kl_error *error);

/* Deletes the snapshots whose offsets are greater than offset. Blocks. */
KL_MUST_USE enum kl_status kl_snapshot_store_remove_above(struct kl_snapshot_store *store,
                                                          int64_t offset, struct kl_error *error);

/* A negative value means no limit. */
struct kl_snapshot_retention {
    int64_t retention_bytes; /* For the total size of the log and the snapshots. */
    int64_t retention_ms;
};

/* While a retention limit is exceeded, deletes the oldest snapshot and the log up to the next
 * snapshot. Snapshots below the log start offset are deleted regardless of the limits. The newest
 * snapshot is never deleted. Blocks. */
KL_MUST_USE enum kl_status kl_snapshot_store_prune(struct kl_snapshot_store *store,
                                                   struct kl_snapshot_retention retention,
                                                   int64_t wall_ms, struct kl_error *error);
