/* The metadata loader: replays snapshots and record batches of the metadata log, from disk or from
 * a Fetch response, to produce images.
 * Threads: owner only; ownership may move. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/metadata/image.h"

#define KL_METADATA_TOPIC KL_STR("__cluster_metadata")
#define KL_METADATA_TOPIC_ID ((struct kl_uuid){ { [15] = 1 } })

/* A position between two batches, like Kafka's OffsetAndEpoch: the offset of the next batch and the
 * leader epoch of the previous one. It is also the id of a snapshot taken there. Both fields are 0
 * at the start of the log. */
struct kl_position {
    int64_t offset;
    int32_t epoch;
};

static inline bool kl_position_equal(struct kl_position a, struct kl_position b)
{
    return a.offset == b.offset && a.epoch == b.epoch;
}

/* Whether a log that ends at a is less up to date than one that ends at b. */
static inline bool kl_position_precedes(struct kl_position a, struct kl_position b)
{
    return a.epoch != b.epoch ? a.epoch < b.epoch : a.offset < b.offset;
}

/* A copy of the loader's state at one position, from which a snapshot can be written.
 * Threads: immutable. */
struct kl_capture {
    const struct kl_image *image;
    struct kl_position image_end;

    /* The values of the latest KRaftVersionRecord and VotersRecord (KIP-853), or empty. */
    struct kl_buf kraft_version;
    struct kl_buf voters;

    /* The batches after image_end, which belong to a metadata transaction that is still open. */
    struct kl_buf tail;
};

void kl_capture_fini(struct kl_capture *capture);

struct kl_loader;

/* Returns a loader positioned at the start of the log. */
struct kl_loader *kl_loader_new(void);

/* Creates a loader positioned at the end of a snapshot, given the contents of the snapshot file. */
KL_MUST_USE enum kl_status kl_loader_from_snapshot(struct kl_bytes snapshot, struct kl_position id,
                                                   struct kl_loader **loader,
                                                   struct kl_error *error);

/* These load a snapshot in pieces into a loader from kl_loader_new. The first applies the complete
 * batches at the front of *rest, and advances *rest past them. Call the second after the last
 * piece. After a failure the loader can only be freed. */
KL_MUST_USE enum kl_status kl_loader_read_snapshot(struct kl_loader *loader, struct kl_bytes *rest,
                                                   struct kl_error *error);
KL_MUST_USE enum kl_status kl_loader_end_snapshot(struct kl_loader *loader, struct kl_position id,
                                                  struct kl_error *error);

/* Accepts NULL. */
void kl_loader_free(struct kl_loader *loader);

/* Applies the complete batches at the front of *batches that end below end_offset, and advances
 * *batches past them. Skips batches that were already applied. Returns KL_CORRUPT for a corrupt
 * batch or an offset gap, and otherwise the statuses of kl_image_builder_apply. After a failure the
 * loader can only be freed. */
KL_MUST_USE enum kl_status kl_loader_apply(struct kl_loader *loader, struct kl_bytes *batches,
                                           int64_t end_offset, struct kl_error *error);

/* Returns the position after the last applied batch. */
struct kl_position kl_loader_position(const struct kl_loader *loader);

/* Returns the latest image, which is behind kl_loader_position while a metadata transaction is
 * open. Valid until the next kl_loader_apply. */
const struct kl_image *kl_loader_image(const struct kl_loader *loader);

/* Returns the voters in the latest LeaderChangeMessage, or an empty list if there has been none
 * since the snapshot. */
struct kl_broker_ids kl_loader_voters(const struct kl_loader *loader);

/* The caller must release the result with kl_capture_fini. */
struct kl_capture kl_loader_capture(const struct kl_loader *loader);
