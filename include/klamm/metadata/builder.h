/* Turns metadata records into images, and an image back into the records of a snapshot. A
 * record here is the value of a record in the metadata log; records.h makes them.
 * Threads: owner only; ownership may move. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/metadata/image.h"

struct kl_image_builder;

/* Starts from base, or from the empty image if base is NULL. Costs O(1). */
struct kl_image_builder *kl_image_builder_new(const struct kl_image *base);
void kl_image_builder_free(struct kl_image_builder *builder);

/* Applies one record in O(log n). A failure changes nothing: KL_CORRUPT if the record cannot be
 * decoded, KL_UNSUPPORTED if its type, its version or the metadata.version that it sets is
 * unknown, and KL_INVALID if it does not fit the state. */
KL_MUST_USE enum kl_status kl_image_builder_apply(struct kl_image_builder *builder,
                                                  struct kl_bytes record, struct kl_error *error);

/* Marks the end of a batch, control batches included, or of a whole snapshot, given the position
 * of its last record. Unless a metadata transaction is open, this makes a new image. */
void kl_image_builder_end_batch(struct kl_image_builder *builder, int64_t last_offset,
                                int32_t epoch, int64_t timestamp_ms);

/* The image as of the last batch that ended outside a transaction. Borrowed until the next
 * kl_image_builder_end_batch. */
const struct kl_image *kl_image_builder_image(const struct kl_image_builder *builder);

/* Everything applied so far, even inside a batch or a transaction, with a reference that the
 * caller releases. For the controller, whose decisions build on what it has only proposed. */
const struct kl_image *kl_image_builder_draft(const struct kl_image_builder *builder);

/* The stored_bytes that a draft would have. */
size_t kl_image_builder_stored_bytes(const struct kl_image_builder *builder);

/* Whether a BeginTransaction record still waits for its end. */
bool kl_image_builder_in_transaction(const struct kl_image_builder *builder);

/* Calls on_record for each record of the image's snapshot, in an order that Kafka can load, and
 * stops at its first failure. Threads: any. */
KL_MUST_USE enum kl_status
kl_image_write(const struct kl_image *image,
               enum kl_status (*on_record)(void *arg, struct kl_bytes record), void *arg);
