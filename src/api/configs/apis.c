/* The API table's rows for the config APIs. */
#include "configs.h"
#include "klamm/protocol/messages/alter_configs.h"
#include "klamm/protocol/messages/describe_configs.h"
#include "klamm/protocol/messages/list_config_resources.h"
#include "table.h"

const struct kl_api kl_configs_apis[] = {
    {
        .schema = &kl_describe_configs_schema,
        .versions = { 1, 4 },
        .listeners = KL_ON_BROKER | KL_ON_CONTROLLER,
        .handle = kl_api_describe_configs,
    },
    {
        .schema = &kl_list_config_resources_schema,
        .versions = { 0, 1 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_list_config_resources,
    },
    {
        .schema = &kl_alter_configs_schema,
        .versions = { 0, 2 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_alter_configs,
    },
    {
        .schema = &kl_incremental_alter_configs_schema,
        .versions = { 0, 1 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_incremental_alter_configs,
    },
    { 0 },
};
