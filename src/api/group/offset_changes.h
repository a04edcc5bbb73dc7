/* Checks the partitions of an OffsetCommit, TxnOffsetCommit or OffsetDelete request. Those that are
 * unauthorised or unknown get their error immediately, and the rest are collected for the group
 * coordinator.
 * Threads: the connection's loop. */
#pragma once

#include "handlers.h"

struct kl_topic_image;

/* The result of checking one topic in the request, which applies to all its partitions. */
struct kl_offset_topic {
    enum kl_wire_error error;
    const struct kl_topic_image *image; /* NULL if error is set. */
};

/* Looks up a topic, by id if id is not NULL and otherwise by name, and authorises Read on it. If
 * refusal is an error, such as the group's authorisation failure, that error is returned without
 * any check. */
struct kl_offset_topic kl_offset_changes_check_topic(const struct kl_request *request,
                                                     enum kl_wire_error refusal, struct kl_str name,
                                                     const struct kl_uuid *id);

/* Returns an empty list with capacity for partition_count changes. */
struct kl_offset_changes kl_offset_changes_new(const struct kl_request *request,
                                               size_t partition_count);

/* Builds the change for one partition of an OffsetCommit or TxnOffsetCommit request. It is a macro
 * because the two APIs' partition structs have the same fields but different types. */
#define KL_OFFSET_CHANGE(requested, result)                  \
    ((struct kl_offset_change){                              \
        .partition = (requested)->partition_index,           \
        .leader_epoch = (requested)->committed_leader_epoch, \
        .offset = (requested)->committed_offset,             \
        .metadata = (requested)->committed_metadata,         \
        .error_code = &(result)->error_code,                 \
    })

/* Adds change to changes. The caller sets its partition, its error_code pointer and, for a commit,
 * its offset fields. If the topic has an error or the partition does not exist, sets
 * *change.error_code instead. */
void kl_offset_changes_add(const struct kl_request *request, struct kl_offset_changes *changes,
                           struct kl_offset_topic topic, struct kl_offset_change change);

/* Sets every change's error code to error. Does nothing if error is KL_WIRE_NONE. */
void kl_offset_changes_refuse(struct kl_offset_changes changes, enum kl_wire_error error);
