/* The API table's rows for ApiVersions, Metadata, DescribeCluster and DescribeTopicPartitions. */
#include "discovery.h"
#include "klamm/protocol/messages/api_versions.h"
#include "klamm/protocol/messages/describe_cluster.h"
#include "klamm/protocol/messages/describe_topic_partitions.h"
#include "klamm/protocol/messages/metadata.h"
#include "table.h"

const struct kl_api kl_discovery_apis[] = {
    {
        .schema = &kl_api_versions_schema,
        .versions = { 0, 5 },
        .listeners = KL_ON_BROKER | KL_ON_CONTROLLER,
        .handle = kl_api_api_versions,
    },
    {
        .schema = &kl_metadata_schema,
        .versions = { 0, 13 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_metadata,
    },
    {
        .schema = &kl_describe_cluster_schema,
        .versions = { 0, 2 },
        .listeners = KL_ON_BROKER | KL_ON_CONTROLLER,
        .handle = kl_api_describe_cluster,
    },
    {
        .schema = &kl_describe_topic_partitions_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_BROKER,
        .handle = kl_api_describe_topic_partitions,
    },
    { 0 },
};
