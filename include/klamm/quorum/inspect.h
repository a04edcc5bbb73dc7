/* Reads the metadata log in a log directory without locking or changing it, so it is safe to use
 * while Kafka runs on that directory.
 * Threads: any. Every function blocks. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/log/inspect.h"
#include "klamm/metadata/image.h"
#include "klamm/metadata/voters.h"

/* Whether a Kafka node has ever used the metadata log in that log directory. */
bool kl_inspect_metadata_used_by_kafka(const char *metadata_dir);

/* Builds an image from the newest snapshot and all the log after it, committed or not. The caller
 * releases *image, which is empty if there is no log. Returns KL_UNSUPPORTED for a record or a
 * metadata.version that Klamm does not know. */
KL_MUST_USE enum kl_status kl_inspect_metadata_image(const char *metadata_dir,
                                                     const struct kl_image **image,
                                                     struct kl_error *error);

struct kl_inspected_raft_log {
    int32_t highest_epoch; /* The highest leader epoch that the voter has stored. */
    /* The entries may begin as late as this offset, so the metadata log must reach it. */
    int64_t snapshot_end_offset;
    bool may_lack_entries; /* The voter had lost entries, and has not recovered them. */
    /* The other voters that it has heard from. */
    struct {
        int32_t items[KL_MAX_VOTERS];
        size_t count;
    } peer_ids;
};

/* Visits the metadata batches in a voter's raft directory, oldest first, committed or not. The
 * voter must be stopped, because this repairs what a crash left there, as a start would. Returns
 * KL_NOT_FOUND if there is no such directory, as on a sole voter. */
KL_MUST_USE enum kl_status kl_inspect_raft_log(const char *metadata_dir, int32_t node_id,
                                               kl_batch_visitor *visit, void *arg,
                                               struct kl_inspected_raft_log *log,
                                               struct kl_error *error);
