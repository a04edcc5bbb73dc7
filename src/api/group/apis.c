/* The API table's rows for FindCoordinator and the group coordinator's APIs. */
#include "handlers.h"
#include "klamm/group/streams_calls.h"
#include "klamm/protocol/messages/find_coordinator.h"
#include "klamm/protocol/messages/offset_commit.h"
#include "klamm/protocol/messages/offset_delete.h"
#include "klamm/protocol/messages/txn_offset_commit.h"
#include "table.h"

#define ROW(name, min_version, max_version)                                                        \
    {                                                                                              \
        .schema = &kl_##name##_schema, .versions = { .min = (min_version), .max = (max_version) }, \
        .listeners = KL_ON_BROKER, .handle = kl_api_##name,                                        \
    }

const struct kl_api kl_group_apis[] = {
    ROW(find_coordinator, 0, 6),
    ROW(join_group, 0, 9),
    ROW(sync_group, 0, 5),
    ROW(heartbeat, 0, 4),
    ROW(leave_group, 0, 5),
    ROW(offset_commit, 2, 10),
    ROW(offset_fetch, 1, 10),
    ROW(offset_delete, 0, 0),
    ROW(describe_groups, 0, 6),
    ROW(list_groups, 0, 5),
    ROW(delete_groups, 0, 3),
    ROW(consumer_group_heartbeat, 0, 1),
    ROW(consumer_group_describe, 0, 1),
    ROW(streams_group_heartbeat, 0, 1),
    ROW(streams_group_describe, 0, 1),
    ROW(txn_offset_commit, 0, 6),
    { 0 },
};
