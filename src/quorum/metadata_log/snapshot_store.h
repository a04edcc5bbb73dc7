/* The snapshot files in __cluster_metadata-0, and how far back they and the log reach.
 * Threads: any. Functions marked "Blocks" must not run on a loop. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/metadata/loader.h"

#define KL_METADATA_LOG_NAME "__cluster_metadata-0"

/* A file in that directory which only Kafka's controllers write. */
#define KL_QUORUM_STATE_NAME "quorum-state"

struct kl_snapshot_store;
struct kl_log;

struct kl_snapshot_file {
    struct kl_position id;
    int64_t size_bytes;
    int64_t written_ms;
};

/* Leaves what follows the offset and the epoch in *suffix. */
bool kl_snapshot_file_parse_name(struct kl_str name, struct kl_position *id, struct kl_str *suffix);

/* Lists the snapshots beside log, which it retains, and removes half-written ones. Blocks. */
KL_MUST_USE enum kl_status kl_snapshot_store_open(struct kl_log *log,
                                                  struct kl_snapshot_store **store,
                                                  struct kl_error *error);

/* Harmless on NULL. */
void kl_snapshot_store_free(struct kl_snapshot_store *store);

/* The newest snapshot below end_offset. */
bool kl_snapshot_store_newest(struct kl_snapshot_store *store, int64_t end_offset,
                              struct kl_snapshot_file *file);
bool kl_snapshot_store_find(struct kl_snapshot_store *store, struct kl_position id,
                            struct kl_snapshot_file *file);

/* The caller frees it. */
char *kl_snapshot_store_path(const struct kl_snapshot_store *store, struct kl_position id);

/* Appends size bytes of the file to out. Blocks. */
KL_MUST_USE enum kl_status kl_snapshot_store_read(const struct kl_snapshot_store *store,
                                                  struct kl_position id, int64_t position,
                                                  size_t size, struct kl_buf *out,
                                                  struct kl_error *error);

/* Durable on return. Blocks. */
KL_MUST_USE enum kl_status kl_snapshot_store_add(struct kl_snapshot_store *store,
                                                 struct kl_position id, struct kl_bytes contents,
                                                 struct kl_error *error);

/* Blocks. */
KL_MUST_USE enum kl_status kl_snapshot_store_remove_above(struct kl_snapshot_store *store,
                                                          int64_t offset, struct kl_error *error);

/* Negative for no limit. */
struct kl_snapshot_retention {
    int64_t retention_bytes; /* Of the log and the snapshots together. */
    int64_t retention_ms;
};

/* While a limit is exceeded, removes the oldest snapshot and the log up to the next one. The
 * newest always stays. Snapshots that the log no longer follows on from go in any case. Blocks. */
KL_MUST_USE enum kl_status kl_snapshot_store_prune(struct kl_snapshot_store *store,
                                                   struct kl_snapshot_retention retention,
                                                   int64_t wall_ms, struct kl_error *error);
