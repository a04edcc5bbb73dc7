/* The handlers of the group coordinator's APIs, and the helpers that they share.
 * Threads: the connection's loop. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/group/calls.h"
#include "klamm/group/group_coordinator.h"

void kl_api_find_coordinator(struct kl_request *request);
void kl_api_join_group(struct kl_request *request);
void kl_api_sync_group(struct kl_request *request);
void kl_api_heartbeat(struct kl_request *request);
void kl_api_leave_group(struct kl_request *request);
void kl_api_offset_commit(struct kl_request *request);
void kl_api_txn_offset_commit(struct kl_request *request);
void kl_api_offset_delete(struct kl_request *request);
void kl_api_offset_fetch(struct kl_request *request);
void kl_api_describe_groups(struct kl_request *request);
void kl_api_list_groups(struct kl_request *request);
void kl_api_delete_groups(struct kl_request *request);
void kl_api_consumer_group_heartbeat(struct kl_request *request);
void kl_api_consumer_group_describe(struct kl_request *request);
void kl_api_streams_group_heartbeat(struct kl_request *request);
void kl_api_streams_group_describe(struct kl_request *request);

/* Returns whether the group.version feature enables the consumer group protocol (KIP-848). The
 * macro is the error message for when it does not. */
bool kl_api_has_consumer_groups(const struct kl_request *request);
#define KL_CONSUMER_GROUPS_ARE_OFF "The consumer protocol is off: the cluster's group.version is 0."

/* The same for the streams.version feature and Streams groups (KIP-1071). */
bool kl_api_has_streams_groups(const struct kl_request *request);
#define KL_STREAMS_GROUPS_ARE_OFF "The streams protocol is off: the cluster's streams.version is 0."

/* Whether text is not null, and is empty or only white space. */
bool kl_api_is_blank(struct kl_str text);

/* Returns why these fields of a heartbeat are invalid, or NULL if they are valid. */
const char *kl_api_find_heartbeat_fault(struct kl_str group_id, struct kl_str instance_id,
                                        struct kl_str rack_id, int32_t member_epoch);

bool kl_api_may_describe_topics(const struct kl_request *request, struct kl_str_array topics);

/* Authorises operation on the group, and then checks that the group id is not empty. */
enum kl_wire_error kl_api_check_group(const struct kl_request *request,
                                      enum kl_acl_operation operation, struct kl_str group_id);

struct kl_group_client kl_api_group_client(const struct kl_request *request);

/* Returns the partition of __consumer_offsets that holds the group, or -1 if that topic does not
 * exist yet. */
int32_t kl_api_group_partition(const struct kl_request *request, struct kl_str group_id);

/* Runs op on the group's coordinator shard. The shard allocates from the request's arena, so the
 * handler must not use that arena until op is done. */
void kl_api_submit_to_group(struct kl_request *request, struct kl_str group_id,
                            struct kl_coordinator_op *op);
