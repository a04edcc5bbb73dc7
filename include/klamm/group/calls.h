/* Declares the operations of the group state machine.
 *
 * Each function is the run callback for the kl_coordinator_op in the struct that precedes it.
 * Arguments are borrowed until the operation is done. Results must start with their default values;
 * afterwards they point into the arguments or into the operation's arena. The caller must already
 * have authorised the request.
 * Threads: the shard's loop. */
#pragma once

#include "klamm/coordinator/state_machine.h"
#include "klamm/protocol/messages/consumer_group_describe.h"
#include "klamm/protocol/messages/consumer_group_heartbeat.h"
#include "klamm/protocol/messages/delete_groups.h"
#include "klamm/protocol/messages/describe_groups.h"
#include "klamm/protocol/messages/heartbeat.h"
#include "klamm/protocol/messages/join_group.h"
#include "klamm/protocol/messages/leave_group.h"
#include "klamm/protocol/messages/list_groups.h"
#include "klamm/protocol/messages/offset_fetch.h"
#include "klamm/protocol/messages/sync_group.h"

struct kl_group_client {
    struct kl_str id;
    struct kl_str host; /* In Kafka's format, such as "/127.0.0.1". */
};

/* JoinGroup. During a rebalance, it is answered when the join phase ends. */
struct kl_join_call {
    struct kl_coordinator_op op;
    int16_t version;
    struct kl_group_client client;
    const struct kl_join_group_request *request;
    struct kl_join_group_response response;
};
void kl_group_join(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

/* SyncGroup. It is answered once the group's leader has sent the assignment. */
struct kl_sync_call {
    struct kl_coordinator_op op;
    const struct kl_sync_group_request *request;
    struct kl_sync_group_response response;
};
void kl_group_sync(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

struct kl_heartbeat_call {
    struct kl_coordinator_op op;
    const struct kl_heartbeat_request *request;
    enum kl_wire_error error;
};
void kl_group_heartbeat(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

struct kl_leave_call {
    struct kl_coordinator_op op;
    struct kl_str group_id;
    /* The members to remove. Each entry's error code is set. */
    struct kl_leave_group_response_member_array members;
};
void kl_group_leave(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

/* The topics that match a regular expression and that the client is authorised to describe. */
struct kl_pattern_matches {
    struct kl_str pattern;
    int64_t image_offset;
    struct kl_str_array topics;
    const char *fault; /* The error message if the matching failed, or NULL. */
};

/* ConsumerGroupHeartbeat (KIP-848), whose fields the caller has already validated.
 *
 * The shard does not match regular expressions, because that is slow and depends on the client's
 * ACLs. When it needs matches, it only sets wanted_pattern and answers. The caller must then match
 * that pattern, set matches, and submit the call again. */
struct kl_consumer_heartbeat_call {
    struct kl_coordinator_op op;
    struct kl_group_client client;
    const struct kl_consumer_group_heartbeat_request *request;
    const struct kl_pattern_matches *matches;
    struct kl_str wanted_pattern;
    struct kl_consumer_group_heartbeat_response response;
};
void kl_group_consumer_heartbeat(struct kl_coordinator_op *op,
                                 struct kl_coordinator_context *context);

/* A partition whose offset is to be committed or deleted. */
struct kl_offset_change {
    struct kl_str topic;
    struct kl_uuid topic_id; /* The topic's id when the caller looked it up. */
    int32_t partition;
    int32_t leader_epoch;
    int64_t offset;
    struct kl_str metadata;
    int16_t *error_code; /* Receives the error that applies to this partition only. */
};

struct kl_offset_changes {
    struct kl_offset_change *items;
    size_t count;
};

struct kl_commit_call {
    struct kl_coordinator_op op;
    int16_t version;
    struct kl_str group_id;
    struct kl_str member_id;
    struct kl_str instance_id;
    int32_t generation;   /* The generation id, or the member epoch in a consumer group. */
    int64_t retention_ms; /* -1 to use offsets.retention.minutes. */
    struct kl_producer_id_and_epoch producer; /* KL_NO_PRODUCER outside a transaction. */
    struct kl_offset_changes changes;
    enum kl_wire_error error; /* An error that applies to every partition. */
};
void kl_group_commit(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

struct kl_offset_delete_call {
    struct kl_coordinator_op op;
    struct kl_str group_id;
    struct kl_offset_changes changes;
    enum kl_wire_error error;
};
void kl_group_delete_offsets(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

/* OffsetFetch for one group. The caller lists the topics, by name, and partitions in result; the
 * shard fills in each partition that has no error yet. With wants_all the caller lists nothing, and
 * the shard returns every committed offset, sorted by topic and partition. */
struct kl_offset_fetch_call {
    struct kl_coordinator_op op;
    struct kl_str member_id;
    int32_t member_epoch;
    bool wants_all;
    bool require_stable;
    struct kl_offset_fetch_response_group *result;
};
void kl_group_fetch_offsets(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

/* DescribeGroups for one group. In this call and the next two, the caller sets result->group_id. */
struct kl_describe_call {
    struct kl_coordinator_op op;
    int16_t version;
    struct kl_describe_groups_response_group *result;
};
void kl_group_describe(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

struct kl_consumer_describe_call {
    struct kl_coordinator_op op;
    struct kl_consumer_group_describe_response_group *result;
};
void kl_group_consumer_describe(struct kl_coordinator_op *op,
                                struct kl_coordinator_context *context);

struct kl_delete_call {
    struct kl_coordinator_op op;
    struct kl_delete_groups_response_result *result;
    /* Set for a share group, which is deleted only once this change is run (share_calls.h). */
    struct kl_share_change *share_change;
};
void kl_group_delete(struct kl_coordinator_op *op, struct kl_coordinator_context *context);

/* The state and type filters of a ListGroups request. */
struct kl_group_filter {
    unsigned states; /* A bit for each enum kl_group_state. */
    unsigned types;  /* A bit for each type of group. */
};

/* Threads: any. */
struct kl_group_filter kl_group_filter_parse(const struct kl_list_groups_request *request);

struct kl_list_call {
    struct kl_coordinator_op op;
    struct kl_group_filter filter;
    struct kl_list_groups_response_group_array groups;
};
void kl_group_list(struct kl_coordinator_op *op, struct kl_coordinator_context *context);
