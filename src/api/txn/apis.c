/* The API table's rows for the transaction APIs. */
#include "handlers.h"
#include "klamm/protocol/messages/add_offsets_to_txn.h"
#include "klamm/protocol/messages/add_partitions_to_txn.h"
#include "klamm/protocol/messages/describe_transactions.h"
#include "klamm/protocol/messages/end_txn.h"
#include "klamm/protocol/messages/init_producer_id.h"
#include "klamm/protocol/messages/list_transactions.h"
#include "klamm/protocol/messages/write_txn_markers.h"
#include "table.h"

const struct kl_api kl_txn_apis[] = {
    {
        .schema = &kl_init_producer_id_schema,
        .versions = { 0, 5 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_init_producer_id,
    },
    {
        .schema = &kl_add_partitions_to_txn_schema,
        .versions = { 0, 5 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_add_partitions_to_txn,
    },
    {
        .schema = &kl_add_offsets_to_txn_schema,
        .versions = { 0, 4 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_add_offsets_to_txn,
    },
    {
        .schema = &kl_end_txn_schema,
        .versions = { 0, 5 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_end_txn,
    },
    {
        .schema = &kl_write_txn_markers_schema,
        .versions = { 1, 2 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_write_txn_markers,
    },
    {
        .schema = &kl_describe_transactions_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_describe_transactions,
    },
    {
        .schema = &kl_list_transactions_schema,
        .versions = { 0, 2 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_list_transactions,
    },
    { 0 },
};
