/* Helpers that the group API handlers share, to authorise a group and to reach its coordinator
 * shard. */
#include "handlers.h"

#include "klamm/base/map.h"
#include "klamm/group/group_coordinator.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/image.h"
#include "klamm/net/call.h"

bool kl_api_has_consumer_groups(const struct kl_request *request)
{
    return kl_image_feature_level(kl_request_image(request), KL_FEATURE_GROUP) >= 1;
}

bool kl_api_has_streams_groups(const struct kl_request *request)
{
    return kl_image_feature_level(kl_request_image(request), KL_FEATURE_STREAMS) >= 1;
}

bool kl_api_is_blank(struct kl_str text)
{
    return text.data && kl_str_trim(text).size == 0;
}

const char *kl_api_find_heartbeat_fault(struct kl_str group_id, struct kl_str instance_id,
                                        struct kl_str rack_id, int32_t member_epoch)
{
    if (kl_api_is_blank(group_id) || kl_api_is_blank(instance_id) || kl_api_is_blank(rack_id)) {
        return "The group id, the instance id or the rack is empty.";
    }
    if (member_epoch < -2 || (member_epoch == -2 && !instance_id.data)) {
        return "The member epoch is below -2, or is -2 without an instance id.";
    }
    return NULL;
}

bool kl_api_may_describe_topics(const struct kl_request *request, struct kl_str_array topics)
{
    KL_EACH(topic, topics) {
        if (!kl_request_authorize(request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC, *topic)) {
            return false;
        }
    }
    return true;
}

enum kl_wire_error kl_api_check_group(const struct kl_request *request,
                                      enum kl_acl_operation operation, struct kl_str group_id)
{
    if (!kl_request_authorize(request, operation, KL_RESOURCE_GROUP, group_id)) {
        return KL_WIRE_GROUP_AUTHORIZATION_FAILED;
    }
    return group_id.size > 0 ? KL_WIRE_NONE : KL_WIRE_INVALID_GROUP_ID;
}

struct kl_group_client kl_api_group_client(const struct kl_request *request)
{
    return (struct kl_group_client){
        .id = request->client_id,
        .host = kl_arena_format(request->arena, "/%.*s", KL_STR_ARG(request->client_host)),
    };
}

int32_t kl_api_group_partition(const struct kl_request *request, struct kl_str group_id)
{
    return kl_coordinator_partition(kl_group_coordinator_runtime(request->services->groups),
                                    group_id);
}

void kl_api_submit_to_group(struct kl_request *request, struct kl_str group_id,
                            struct kl_coordinator_op *op)
{
    struct kl_coordinator *coordinator = kl_group_coordinator_runtime(request->services->groups);
    const int32_t partition = kl_api_group_partition(request, group_id);
    kl_call_prefer_loop(request->call, kl_coordinator_shard_loop(coordinator, partition));
    op->arena = request->arena;
    kl_coordinator_submit(coordinator, partition, op);
}
