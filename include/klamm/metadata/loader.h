/* Reads the metadata log as it lies on disk and travels in a Fetch, batch by batch, into images.
 * Threads: owner only; ownership may move. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/metadata/image.h"

#define KL_METADATA_TOPIC KL_STR("__cluster_metadata")
#define KL_METADATA_TOPIC_ID ((struct kl_uuid){ { [15] = 1 } })

/* A point between two batches: the offset of the next, and the epoch of the one before. It also
 * names the snapshot that is taken there. The log starts at zero in both. */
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

/* Everything that the log has said up to some position. Threads: immutable. */
struct kl_capture {
    const struct kl_image *image;
    struct kl_position image_end;

    /* The values of the newest such control records, or empty. Only Kafka writes them, and needs
     * them to take its directory back. */
    struct kl_buf kraft_version;
    struct kl_buf voters;

    /* The batches after image_end, which belong to a metadata transaction that is still open. */
    struct kl_buf tail;
};

void kl_capture_fini(struct kl_capture *capture);

struct kl_loader;

/* At the start of the log. */
struct kl_loader *kl_loader_new(void);

/* At the end of a snapshot, given the contents of its file. */
KL_MUST_USE enum kl_status kl_loader_from_snapshot(struct kl_bytes snapshot, struct kl_position id,
                                                   struct kl_loader **loader,
                                                   struct kl_error *error);

/* Harmless on NULL. */
void kl_loader_free(struct kl_loader *loader);

/* Applies the whole batches at the front of *batches that lie below end_offset, and moves past
 * them. Those already applied are skipped. KL_CORRUPT for damage or a gap, and otherwise as
 * kl_image_builder_apply; after a failure the loader can only be freed. */
KL_MUST_USE enum kl_status kl_loader_apply(struct kl_loader *loader, struct kl_bytes *batches,
                                           int64_t end_offset, struct kl_error *error);

/* After the last batch applied. */
struct kl_position kl_loader_position(const struct kl_loader *loader);

/* Lags the position while a transaction is open. Borrowed until the next kl_loader_apply. */
const struct kl_image *kl_loader_image(const struct kl_loader *loader);

/* The voters that the newest leader change named; none if there was none since the snapshot. */
struct kl_broker_ids kl_loader_voters(const struct kl_loader *loader);

struct kl_capture kl_loader_capture(const struct kl_loader *loader);
