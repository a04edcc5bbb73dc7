/* Sorts the partitions of a request that changes offsets into those that are refused at once and
 * those that go to the coordinator. */
#pragma once

#include "handlers.h"

struct kl_topic_image;

/* What holds for every partition of one topic in the request. */
struct kl_offset_topic {
    enum kl_wire_error error;
    const struct kl_topic_image *image; /* Unless there is an error. */
};

/* Finds a topic, by id if id is not NULL, and authorises reading it. A refusal other than
 * KL_WIRE_NONE, such as one of the group, overrules that. */
struct kl_offset_topic kl_offset_changes_check_topic(const struct kl_request *request,
                                                     enum kl_wire_error refusal, struct kl_str name,
                                                     const struct kl_uuid *id);

/* With room for partition_count changes. */
struct kl_offset_changes kl_offset_changes_new(const struct kl_request *request,
                                               size_t partition_count);

/* The change that a partition of OffsetCommit or TxnOffsetCommit asks for. The two have types of
 * their own, with the same fields. */
#define KL_OFFSET_CHANGE(requested, result)                  \
    ((struct kl_offset_change){                              \
        .partition = (requested)->partition_index,           \
        .leader_epoch = (requested)->committed_leader_epoch, \
        .offset = (requested)->committed_offset,             \
        .metadata = (requested)->committed_metadata,         \
        .error_code = &(result)->error_code,                 \
    })

/* Adds the change, given its partition, its error_code and any offset; or else sets its error. */
void kl_offset_changes_add(const struct kl_request *request, struct kl_offset_changes *changes,
                           struct kl_offset_topic topic, struct kl_offset_change change);

/* Gives every change the error, unless that is KL_WIRE_NONE. */
void kl_offset_changes_refuse(struct kl_offset_changes changes, enum kl_wire_error error);
