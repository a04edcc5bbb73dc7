/* The API table's rows for the APIs that read, write and describe partitions. */
#include "data.h"
#include "klamm/protocol/messages/alter_replica_log_dirs.h"
#include "klamm/protocol/messages/delete_records.h"
#include "klamm/protocol/messages/describe_log_dirs.h"
#include "klamm/protocol/messages/describe_producers.h"
#include "klamm/protocol/messages/fetch.h"
#include "klamm/protocol/messages/list_offsets.h"
#include "klamm/protocol/messages/offset_for_leader_epoch.h"
#include "klamm/protocol/messages/produce.h"
#include "table.h"

const struct kl_api kl_data_apis[] = {
    {
        .schema = &kl_produce_schema,
        .versions = { 3, 13 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_produce,
    },
    {
        .schema = &kl_fetch_schema,
        .versions = { 4, 18 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_fetch,
    },
    {
        .schema = &kl_list_offsets_schema,
        .versions = { 1, 11 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_list_offsets,
    },
    {
        .schema = &kl_offset_for_leader_epoch_schema,
        .versions = { 2, 4 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_offset_for_leader_epoch,
    },
    {
        .schema = &kl_delete_records_schema,
        .versions = { 0, 2 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_delete_records,
    },
    {
        .schema = &kl_describe_log_dirs_schema,
        .versions = { 1, 5 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_describe_log_dirs,
    },
    {
        .schema = &kl_describe_producers_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_describe_producers,
    },
    {
        .schema = &kl_alter_replica_log_dirs_schema,
        .versions = { 1, 2 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_alter_replica_log_dirs,
    },
    { 0 },
};
