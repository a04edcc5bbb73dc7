/* Defines the durable state of a share-partition (KIP-932), and the five operations on it that the
 * share coordinator serves. A share-partition is one share group's view of one partition.
 * Threads: any. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/uuid.h"
#include "klamm/protocol/errors.h"

#define KL_SHARE_STATE_TOPIC "__share_group_state"

struct kl_share_key {
    struct kl_str group_id;
    struct kl_uuid topic_id;
    int32_t partition;
};

/* Numbered as on the wire and in __share_group_state. */
enum kl_delivery_state {
    KL_DELIVERY_AVAILABLE,
    KL_DELIVERY_ACQUIRED, /* Never stored. */
    KL_DELIVERY_ACKNOWLEDGED,
    KL_DELIVERY_ARCHIVING, /* The record is being written to the dead-letter topic (KIP-1191). */
    KL_DELIVERY_ARCHIVED,
};

/* A range of offsets, both ends included, that have the same state and delivery count. */
struct kl_state_batch {
    int64_t first_offset;
    int64_t last_offset;
    int8_t delivery_state; /* An enum kl_delivery_state. */
    int16_t delivery_count;
};

struct kl_state_batches {
    struct kl_state_batch *items;
    size_t count;
};

struct kl_share_state {
    /* Rises when the group coordinator initializes the state again, as when offsets are reset. */
    int32_t state_epoch;
    int32_t leader_epoch;
    /* Every record below it is finished. -1 until a partition leader has chosen where to start. */
    int64_t start_offset;
    /* The finished records at or above the start offset, for computing lag; -1 if unknown. */
    int32_t delivery_complete_count;
    struct kl_state_batches batches;
};

/* Returns how many records below end_offset the group has not finished, or -1 if that is unknown
 * (KIP-1226). */
static inline int64_t kl_share_state_lag(const struct kl_share_state *state, int64_t end_offset)
{
    if (state->start_offset < 0 || state->delivery_complete_count < 0 || end_offset < 0) {
        return -1;
    }
    const int64_t span = end_offset - state->start_offset;
    return span > state->delivery_complete_count ? span - state->delivery_complete_count : 0;
}

/* Applies a write's start offset and count of finished records, with the same result in any order.
 * A lower start offset comes from a write that a later one has overtaken. The batches that finished
 * the records in between are gone, so going back would deliver those again. */
static inline void kl_share_state_advance(struct kl_share_state *state,
                                          const struct kl_share_state *write)
{
    if (write->start_offset > state->start_offset ||
        (write->start_offset == state->start_offset &&
         write->delivery_complete_count > state->delivery_complete_count)) {
        state->start_offset = write->start_offset;
        state->delivery_complete_count = write->delivery_complete_count;
    }
}

enum kl_share_operation {
    /* Replaces any state with a new one. Takes state_epoch and start_offset. With the stored state
     * epoch and a start offset of -1 it changes nothing, so that a late retry loses no progress. */
    KL_SHARE_INITIALIZE,
    /* Takes leader_epoch, and fences the leaders of older epochs. Returns state_epoch, start_offset
     * and the batches. Klamm returns them in order and without overlaps. */
    KL_SHARE_READ,
    /* Takes every field; an epoch or a start offset of -1 means unchanged. The batches are merged
     * into the stored ones: for each offset the higher delivery count wins, and then the higher
     * state. The start offset never falls, and whatever lies below it is dropped. */
    KL_SHARE_WRITE,
    /* Takes and returns nothing. Succeeds if there is no state. */
    KL_SHARE_DELETE,
    /* Returns every field except the batches. The start offset is -1 if there is no state. */
    KL_SHARE_READ_SUMMARY,
    KL_SHARE_OPERATION_COUNT,
};

/* One operation on one share-partition. */
struct kl_share_request {
    enum kl_share_operation operation;
    struct kl_share_key key;
    struct kl_share_state state; /* The arguments, which a successful read replaces. */

    /* The outcome. Among the errors are FENCED_LEADER_EPOCH and FENCED_STATE_EPOCH,
     * UNKNOWN_TOPIC_OR_PARTITION, and INVALID_REQUEST for a Read or Write before Initialize. */
    enum kl_wire_error error;
    struct kl_str message; /* The error's cause; may be null. */
};

struct kl_share_requests {
    struct kl_share_request *items;
    size_t count;
};
