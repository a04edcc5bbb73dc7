/* Replays metadata records to build images, and writes an image back out as the records of a
 * snapshot. A record here means the value bytes of a record in the metadata log, as encoded by
 * records.h.
 * Threads: owner only; ownership may move. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/metadata/image.h"

struct kl_delegation_token_record;
struct kl_image_builder;
struct kl_voters_record;

/* Starts from base, or from the empty image if base is NULL. Costs O(1). */
struct kl_image_builder *kl_image_builder_new(const struct kl_image *base);
void kl_image_builder_free(struct kl_image_builder *builder);

/* Applies one record in O(log n). On failure the builder is unchanged, and the status is KL_CORRUPT
 * if the record cannot be decoded; KL_UNSUPPORTED if its type, its version or the metadata.version
 * that it sets is unknown; or KL_INVALID if it is inconsistent with the current metadata. */
KL_MUST_USE enum kl_status kl_image_builder_apply(struct kl_image_builder *builder,
                                                  struct kl_bytes record, struct kl_error *error);

/* Applies a VotersRecord, which it copies. An aborted transaction does not undo it. */
void kl_image_builder_set_voters(struct kl_image_builder *builder,
                                 const struct kl_voters_record *record);

/* Call at the end of each batch, including control batches, and at the end of a snapshot, with the
 * offset, epoch and timestamp of the last record. Publishes a new image, unless a metadata
 * transaction is open (KIP-868). */
void kl_image_builder_end_batch(struct kl_image_builder *builder, int64_t last_offset,
                                int32_t epoch, int64_t timestamp_ms);

/* Returns the image as of the last batch that ended outside a transaction. Valid until the next
 * kl_image_builder_end_batch. */
const struct kl_image *kl_image_builder_image(const struct kl_image_builder *builder);

/* Returns an image of all records applied so far, even in the middle of a batch or a transaction.
 * The caller must release it. The controller uses this to see records that it has not yet
 * committed. */
const struct kl_image *kl_image_builder_draft(const struct kl_image_builder *builder);

/* Returns the stored_bytes of kl_image_builder_draft's image, without creating that image. */
size_t kl_image_builder_stored_bytes(const struct kl_image_builder *builder);

/* Whether a BeginTransactionRecord has been applied without its EndTransactionRecord or
 * AbortTransactionRecord. */
bool kl_image_builder_in_transaction(const struct kl_image_builder *builder);

/* Returns the record that stores token. It points into token.
 * Threads: any. */
struct kl_delegation_token_record kl_token_record(const struct kl_token_image *token);

/* Calls on_record for each record of the image's snapshot, in an order that Kafka can load. Stops
 * at the first failure and returns it.
 * Threads: any. */
KL_MUST_USE enum kl_status
kl_image_write(const struct kl_image *image,
               enum kl_status (*on_record)(void *arg, struct kl_bytes record), void *arg);
