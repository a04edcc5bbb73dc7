/* Computes the defaults that depend on other settings. */
#include "defaults/derived.h"

#include "klamm/base/macros.h"
#include "klamm/config/config.h"

#define KAFKA_REQUEST_MAX_BYTES ((int64_t)(100 * KL_MIB))

/* Besides its share of the offset maps, a cleaner thread takes a few MiB for batches and codecs. */
#define MEMORY_BYTES_PER_CLEANER_THREAD ((int64_t)(512 * KL_MIB))

#define MIN_RECOVERY_THREADS_PER_DIR 4
#define MAX_RECOVERY_THREADS 64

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

/* With a thread for each directory, a disk that hangs cannot stop compaction on the others. */
int64_t kl_derive_cleaner_threads(const struct kl_config *config)
{
    const int64_t by_memory =
        kl_config_long(config, KL_SET_KLAMM_MEMORY_BYTES) / MEMORY_BYTES_PER_CLEANER_THREAD;
    const int64_t by_machine =
        KL_MIN(kl_config_long(config, KL_SET_LOG_CLEANER_THREADS), by_memory);
    return KL_MAX(by_machine, (int64_t)kl_config_node(config)->log_dirs.count);
}

/* Loading also waits for the disk, so a small machine gets more threads than it has CPUs. */
int64_t kl_derive_recovery_threads(const struct kl_config *config)
{
    const int64_t by_machine =
        KL_MIN(kl_config_long(config, KL_SET_NUM_RECOVERY_THREADS_PER_DATA_DIR),
               MAX_RECOVERY_THREADS / (int64_t)kl_config_node(config)->log_dirs.count);
    return KL_MAX(by_machine, MIN_RECOVERY_THREADS_PER_DIR);
}
