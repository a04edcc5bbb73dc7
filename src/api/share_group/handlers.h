/* The handlers of the group coordinator's APIs for share groups, and what they have in common.
 * Threads: the connection's loop. */
#pragma once

#include "group/handlers.h"
#include "klamm/group/share_calls.h"

void kl_api_share_group_heartbeat(struct kl_request *request);
void kl_api_share_group_describe(struct kl_request *request);
void kl_api_describe_share_group_offsets(struct kl_request *request);
void kl_api_alter_share_group_offsets(struct kl_request *request);
void kl_api_delete_share_group_offsets(struct kl_request *request);

/* Checks that share.version enables share groups, and then authorises operation on the group. */
enum kl_wire_error kl_api_authorize_share_group(const struct kl_request *request,
                                                enum kl_acl_operation operation,
                                                struct kl_str group_id);

/* Like kl_api_authorize_share_group, and then checks that the group id is not empty. */
enum kl_wire_error kl_api_check_share_group(const struct kl_request *request,
                                            enum kl_acl_operation operation,
                                            struct kl_str group_id);

/* Returns message, or the usual message for the error if that is NULL. */
struct kl_str kl_api_share_group_message(enum kl_wire_error error, const char *message);
