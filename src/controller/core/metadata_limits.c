/* Enforces klamm.max.partitions and klamm.max.metadata.bytes. */
#include "core/metadata_limits.h"

#include "configs/effective_config.h"
#include "klamm/config/config.h"
#include "klamm/protocol/topic_name.h"

struct kl_api_error kl_check_partition_limit(struct kl_operation *op, struct kl_str topic,
                                             size_t count)
{
    const int32_t limit = kl_config_int(kl_effective_config(op), KL_SET_KLAMM_MAX_PARTITIONS);
    const size_t total = op->image->partition_counts.total;
    /* Internal topics are exempt, so that the brokers can create theirs in a full cluster. */
    if (total + count <= (size_t)limit || kl_topic_is_internal(topic) ||
        kl_str_is(topic, KL_REMOTE_METADATA_TOPIC)) {
        return KL_SUCCESS;
    }
    return KL_API_ERRORF(op, POLICY_VIOLATION,
                         "The cluster has %zu partitions, and klamm.max.partitions is %d.", total,
                         limit);
}

/* Whether the record sets the cluster's klamm.max.metadata.bytes. That is always allowed, so that
 * the limit can be raised when it has been reached. */
static bool sets_the_limit(const struct kl_schema *schema, const struct kl_config_record *record)
{
    return schema == &kl_config_record_schema && record->resource_type == KL_IMAGE_BROKER_CONFIG &&
           record->resource_name.size == 0 &&
           kl_str_is(record->name, kl_setting_row(KL_SET_KLAMM_MAX_METADATA_BYTES)->name);
}

struct kl_api_error kl_check_metadata_size_limit(struct kl_operation *op,
                                                 const struct kl_schema *schema, const void *record,
                                                 size_t stored_bytes)
{
    const int64_t limit = kl_config_long(kl_effective_config(op), KL_SET_KLAMM_MAX_METADATA_BYTES);
    if (stored_bytes <= (size_t)limit || sets_the_limit(schema, record)) {
        return KL_SUCCESS;
    }
    return KL_API_ERRORF(op, POLICY_VIOLATION,
                         "Configs, ACLs, quotas and credentials would take more than "
                         "klamm.max.metadata.bytes (%lld).",
                         (long long)limit);
}
