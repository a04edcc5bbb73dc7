/* Builds an index of remote segments from short descriptions. */
#pragma once

#include "klamm/tiering/segment_index.h"

/* A log that ends at end, with the given { epoch, first offset } pairs. */
#define EPOCHS(end, ...)                                                                     \
    ((struct kl_epoch_view){ (const struct kl_epoch_offset[]){ __VA_ARGS__ },                \
                             KL_COUNT_OF(((const struct kl_epoch_offset[]){ __VA_ARGS__ })), \
                             (end) })

struct kl_segment_index *fixture_index(void);

struct kl_uuid fixture_id(uint32_t number);
uint32_t fixture_number(struct kl_uuid id);

/* Applies the first record of a segment that holds the offsets of epochs. It has ten bytes for each
 * offset, and its end offset as its largest timestamp. */
bool fixture_start(struct kl_segment_index *index, uint32_t number, struct kl_epoch_view epochs);
bool fixture_update(struct kl_segment_index *index, uint32_t number, enum kl_segment_state state);

/* Starts and finishes a copy. */
void fixture_copy(struct kl_segment_index *index, uint32_t number, struct kl_epoch_view epochs);
