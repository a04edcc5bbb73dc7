/* The API table's rows for the APIs through which share consumers get and acknowledge records. */
#include "klamm/protocol/messages/share_acknowledge.h"
#include "share_fetch/handlers.h"
#include "table.h"

const struct kl_api kl_share_fetch_apis[] = {
    {
        .schema = &kl_share_fetch_schema,
        .versions = { 1, 2 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_share_fetch,
    },
    {
        .schema = &kl_share_acknowledge_schema,
        .versions = { 1, 2 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_share_acknowledge,
    },
    { 0 },
};
