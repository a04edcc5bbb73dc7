/* The API table's rows for the group coordinator's share group APIs, and their common checks. */
#include "klamm/metadata/features.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/share_group_offsets.h"
#include "share_group/handlers.h"
#include "table.h"

enum kl_wire_error kl_api_authorize_share_group(const struct kl_request *request,
                                                enum kl_acl_operation operation,
                                                struct kl_str group_id)
{
    if (kl_image_feature_level(kl_request_image(request), KL_FEATURE_SHARE) < 1) {
        return KL_WIRE_UNSUPPORTED_VERSION;
    }
    return kl_request_authorize(request, operation, KL_RESOURCE_GROUP, group_id)
               ? KL_WIRE_NONE
               : KL_WIRE_GROUP_AUTHORIZATION_FAILED;
}

enum kl_wire_error kl_api_check_share_group(const struct kl_request *request,
                                            enum kl_acl_operation operation, struct kl_str group_id)
{
    const enum kl_wire_error error = kl_api_authorize_share_group(request, operation, group_id);
    return error == KL_WIRE_NONE && group_id.size == 0 ? KL_WIRE_INVALID_GROUP_ID : error;
}

struct kl_str kl_api_share_group_message(enum kl_wire_error error, const char *message)
{
    if (error == KL_WIRE_UNSUPPORTED_VERSION) {
        return KL_STR("Share groups are off: the cluster's share.version is 0.");
    }
    return kl_str_from(message ? message : kl_wire_error_message(error));
}

#define ROW(name, min_version, max_version)                                                        \
    {                                                                                              \
        .schema = &kl_##name##_schema, .versions = { .min = (min_version), .max = (max_version) }, \
        .listeners = KL_ON_BROKER, .handle = kl_api_##name,                                        \
    }

const struct kl_api kl_share_group_apis[] = {
    ROW(share_group_heartbeat, 1, 1),        ROW(share_group_describe, 1, 1),
    ROW(describe_share_group_offsets, 0, 1), ROW(alter_share_group_offsets, 0, 0),
    ROW(delete_share_group_offsets, 0, 0),   { 0 },
};
