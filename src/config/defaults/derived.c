/* Computes the defaults that depend on other settings. */
#include "defaults/derived.h"

#include "klamm/base/macros.h"
#include "klamm/config/config.h"

#define KAFKA_REQUEST_MAX_BYTES ((int64_t)(100 * KL_MIB))

int64_t kl_derive_request_max_bytes(const struct kl_config *config)
{
    const int64_t by_memory = kl_config_long(config, KL_SET_SOCKET_REQUEST_MAX_BYTES);
    const struct kl_value *batch = kl_config_value(config, KL_SET_MESSAGE_MAX_BYTES);
    /* The limit on requests cannot change live, so a dynamic message.max.bytes cannot raise it. */
    const int64_t by_batch =
        batch->source == KL_SOURCE_STATIC ? batch->number + (int64_t)KL_MIB : 0;
    return KL_MAX(by_memory, KL_MIN(by_batch, KAFKA_REQUEST_MAX_BYTES));
}

int64_t kl_derive_replication_factor(const struct kl_config *config)
{
    return kl_config_long(config, KL_SET_KLAMM_DEFAULT_REPLICATION_FACTOR);
}

int64_t kl_derive_heartbeat_interval_ms(const struct kl_config *config)
{
    return KL_MIN(kl_config_long(config, KL_SET_BROKER_HEARTBEAT_INTERVAL_MS),
                  kl_config_long(config, KL_SET_BROKER_SESSION_TIMEOUT_MS) / 4);
}

/* At least four and a half heartbeat intervals, which is the ratio between Kafka's defaults. */
int64_t kl_derive_session_timeout_ms(const struct kl_config *config)
{
    return KL_MAX(kl_config_long(config, KL_SET_BROKER_SESSION_TIMEOUT_MS),
                  kl_config_long(config, KL_SET_BROKER_HEARTBEAT_INTERVAL_MS) * 9 / 2);
}

int64_t kl_derive_remote_metadata_replication_factor(const struct kl_config *config)
{
    return kl_config_is_set(config, KL_SET_OFFSETS_TOPIC_REPLICATION_FACTOR)
               ? kl_config_long(config, KL_SET_OFFSETS_TOPIC_REPLICATION_FACTOR)
               : kl_derive_internal_replication_factor(config);
}

/* A combined node that is the only voter is usually the only broker too, so Kafka's default of
 * three replicas could never be placed. If default.replication.factor is above 1, the operator
 * expects more brokers, and the internal topics follow that factor. */
int64_t kl_derive_internal_replication_factor(const struct kl_config *config)
{
    const struct kl_node_config *node = kl_config_node(config);
    if (!node->is_sole_voter || !node->is_broker) {
        return KL_SAFE_REPLICATION_FACTOR;
    }
    return KL_MIN(kl_config_long(config, KL_SET_DEFAULT_REPLICATION_FACTOR),
                  KL_SAFE_REPLICATION_FACTOR);
}
