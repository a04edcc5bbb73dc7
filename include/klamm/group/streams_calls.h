/* Declares the operations of the group state machine for Streams groups (KIP-1071). The rules in
 * calls.h apply to them.
 * Threads: the shard's loop. */
#pragma once

#include "klamm/group/calls.h"
#include "klamm/protocol/messages/create_topics.h"
#include "klamm/protocol/messages/streams_group_describe.h"
#include "klamm/protocol/messages/streams_group_heartbeat.h"

/* The limits on a topology. Its topics are counted each time that it lists them. */
#define KL_STREAMS_MAX_SUBTOPOLOGIES 1000
#define KL_STREAMS_MAX_TOPICS 10000

/* The codes in a heartbeat response's status list. */
enum kl_streams_status {
    KL_STREAMS_NO_STATUS = -1,
    KL_STREAMS_STALE_TOPOLOGY,
    KL_STREAMS_MISSING_SOURCE_TOPICS,
    KL_STREAMS_INCORRECTLY_PARTITIONED_TOPICS,
    KL_STREAMS_MISSING_INTERNAL_TOPICS,
    KL_STREAMS_SHUTDOWN_APPLICATION,
    KL_STREAMS_ASSIGNMENT_DELAYED,
    KL_STREAMS_MISSING_CLIENT_TAGS, /* From version 1. */
};

/* StreamsGroupHeartbeat. The caller has validated its fields, except for the structure of the
 * topology, and has checked that the client may describe the topology's topics. */
struct kl_streams_heartbeat_call {
    struct kl_coordinator_op op;
    int16_t version;
    struct kl_group_client client;
    const struct kl_streams_group_heartbeat_request *request;
    struct kl_streams_group_heartbeat_response response;
    /* With the status KL_STREAMS_MISSING_INTERNAL_TOPICS, the topics for the caller to create. */
    struct kl_create_topics_request_topic_array missing_topics;
};
void kl_group_streams_heartbeat(struct kl_coordinator_op *op,
                                struct kl_coordinator_context *context);

/* StreamsGroupDescribe for one group. The caller sets result->group_id. */
struct kl_streams_describe_call {
    struct kl_coordinator_op op;
    struct kl_streams_group_describe_response_group *result;
};
void kl_group_streams_describe(struct kl_coordinator_op *op,
                               struct kl_coordinator_context *context);
