/* The metadata log's fields, shared by the files that open it, write it and snapshot it.
 * Threads: the control loop, except for the fields marked as the worker's. */
#pragma once

#include "klamm/base/list.h"
#include "metadata_log/metadata_log.h"
#include "metadata_log/synced_offset.h"

struct kl_metadata_log {
    /* These never change after kl_metadata_log_open. */
    struct kl_metadata_log_options options;
    struct kl_log *log;
    struct kl_snapshot_store *snapshots;

    struct kl_position queued_end;
    struct kl_position committed;
    const struct kl_image *image;
    int64_t appended_bytes; /* Replayed at startup after the newest snapshot, or queued since. */

    struct kl_list queue; /* The operations for the next group. */
    struct kl_timer retry_timer;
    bool is_working;
    bool is_stopped;

    /* While is_working is set, only the worker may use these. */
    struct kl_job job;
    struct kl_list group;
    struct kl_loader *loader;
    bool is_only_copy;
    struct kl_file synced_offset_file; /* Open while is_only_copy. */
    enum kl_status status;
    struct kl_error error;
};

/* Syncs the log, and opens the synced-offset file. A log that becomes the only copy needs this,
 * because whatever it holds counts as committed from then on. Blocks. */
KL_MUST_USE enum kl_status
kl_metadata_log_record_synced_offset(struct kl_metadata_log *metadata_log, struct kl_error *error);
