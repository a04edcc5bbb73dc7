/* The API table's rows for AlterClientQuotas and DescribeClientQuotas (KIP-546). */
#include "admin/controller_handler.h"
#include "describe.h"
#include "klamm/protocol/messages/alter_client_quotas.h"
#include "klamm/protocol/messages/describe_client_quotas.h"

KL_CONTROLLER_HANDLERS(alter_client_quotas, NULL)

const struct kl_api kl_quota_apis[] = {
    { KL_CONTROLLER_API(alter_client_quotas, 0, 1), .is_forwarded = true },
    {
        .schema = &kl_describe_client_quotas_schema,
        .versions = { 0, 1 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_describe_client_quotas,
    },
    { 0 },
};
