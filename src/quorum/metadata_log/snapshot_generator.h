/* Writes metadata snapshots (KIP-630), and then deletes the snapshots and log segments that are
 * past retention. A snapshot is due after metadata.log.max.record.bytes.between.snapshots of new
 * records, or after metadata.log.max.snapshot.interval.ms. Commits continue while it is written.
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include "metadata_log/metadata_log.h"

struct kl_snapshot_generator;

/* Retains metadata_log. Threads: any. */
struct kl_snapshot_generator *kl_snapshot_generator_new(struct kl_metadata_log *metadata_log,
                                                        const struct kl_config *config);

/* No snapshot may be in progress. Does nothing for NULL. Threads: any, once no loop runs. */
void kl_snapshot_generator_free(struct kl_snapshot_generator *generator);

/* Starts a snapshot if one is due. Call it from the metadata log's on_progress, which also runs
 * when a snapshot has been written. */
void kl_snapshot_generator_poll(struct kl_snapshot_generator *generator);

/* Whether a snapshot is in progress. */
bool kl_snapshot_generator_is_writing(const struct kl_snapshot_generator *generator);

/* Starts no further snapshot. A snapshot may still be in progress. */
void kl_snapshot_generator_stop(struct kl_snapshot_generator *generator);
