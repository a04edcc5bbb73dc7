/* Helpers that the group API handlers share, to authorise a group and to reach its coordinator
 * shard. */
#include "handlers.h"

#include "klamm/base/map.h"
#include "klamm/group/group_coordinator.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/image.h"

bool kl_api_has_consumer_groups(const struct kl_request *request)
{
    return kl_image_feature_level(kl_request_image(request), KL_FEATURE_GROUP) >= 1;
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
    op->arena = request->arena;
    kl_coordinator_submit(kl_group_coordinator_runtime(request->services->groups),
                          kl_api_group_partition(request, group_id), op);
}
