/* Checks the rules between several settings. Those on listeners, voters and directories are in
 * node/. */

#include "snapshot.h"

/* Pairs of settings in which the first may not exceed the second. */
static const struct {
    enum kl_setting lower;
    enum kl_setting upper;
} orders[] = {
    { KL_SET_GROUP_MIN_SESSION_TIMEOUT_MS, KL_SET_GROUP_MAX_SESSION_TIMEOUT_MS },
    { KL_SET_GROUP_CONSUMER_MIN_ASSIGNMENT_INTERVAL_MS,
      KL_SET_GROUP_CONSUMER_ASSIGNMENT_INTERVAL_MS },
    { KL_SET_GROUP_CONSUMER_ASSIGNMENT_INTERVAL_MS,
      KL_SET_GROUP_CONSUMER_MAX_ASSIGNMENT_INTERVAL_MS },
    { KL_SET_GROUP_CONSUMER_MIN_HEARTBEAT_INTERVAL_MS,
      KL_SET_GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS },
    { KL_SET_GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS,
      KL_SET_GROUP_CONSUMER_MAX_HEARTBEAT_INTERVAL_MS },
    { KL_SET_GROUP_CONSUMER_MIN_SESSION_TIMEOUT_MS, KL_SET_GROUP_CONSUMER_SESSION_TIMEOUT_MS },
    { KL_SET_GROUP_CONSUMER_SESSION_TIMEOUT_MS, KL_SET_GROUP_CONSUMER_MAX_SESSION_TIMEOUT_MS },
    { KL_SET_GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS, KL_SET_GROUP_CONSUMER_SESSION_TIMEOUT_MS },
    { KL_SET_GROUP_SHARE_HEARTBEAT_INTERVAL_MS, KL_SET_GROUP_SHARE_SESSION_TIMEOUT_MS },
    { KL_SET_GROUP_SHARE_MIN_ASSIGNMENT_INTERVAL_MS, KL_SET_GROUP_SHARE_ASSIGNMENT_INTERVAL_MS },
    { KL_SET_GROUP_SHARE_ASSIGNMENT_INTERVAL_MS, KL_SET_GROUP_SHARE_MAX_ASSIGNMENT_INTERVAL_MS },
    { KL_SET_GROUP_SHARE_MIN_HEARTBEAT_INTERVAL_MS, KL_SET_GROUP_SHARE_HEARTBEAT_INTERVAL_MS },
    { KL_SET_GROUP_SHARE_HEARTBEAT_INTERVAL_MS, KL_SET_GROUP_SHARE_MAX_HEARTBEAT_INTERVAL_MS },
    { KL_SET_GROUP_SHARE_MIN_SESSION_TIMEOUT_MS, KL_SET_GROUP_SHARE_SESSION_TIMEOUT_MS },
    { KL_SET_GROUP_SHARE_SESSION_TIMEOUT_MS, KL_SET_GROUP_SHARE_MAX_SESSION_TIMEOUT_MS },
    { KL_SET_GROUP_SHARE_MIN_RECORD_LOCK_DURATION_MS, KL_SET_GROUP_SHARE_RECORD_LOCK_DURATION_MS },
    { KL_SET_GROUP_SHARE_RECORD_LOCK_DURATION_MS, KL_SET_GROUP_SHARE_MAX_RECORD_LOCK_DURATION_MS },
    { KL_SET_GROUP_SHARE_MIN_DELIVERY_COUNT_LIMIT, KL_SET_GROUP_SHARE_DELIVERY_COUNT_LIMIT },
    { KL_SET_GROUP_SHARE_DELIVERY_COUNT_LIMIT, KL_SET_GROUP_SHARE_MAX_DELIVERY_COUNT_LIMIT },
    { KL_SET_GROUP_SHARE_MIN_PARTITION_MAX_RECORD_LOCKS,
      KL_SET_GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS },
    { KL_SET_GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS,
      KL_SET_GROUP_SHARE_MAX_PARTITION_MAX_RECORD_LOCKS },
    { KL_SET_GROUP_STREAMS_HEARTBEAT_INTERVAL_MS, KL_SET_GROUP_STREAMS_SESSION_TIMEOUT_MS },
    { KL_SET_GROUP_STREAMS_NUM_STANDBY_REPLICAS, KL_SET_GROUP_STREAMS_MAX_STANDBY_REPLICAS },
    { KL_SET_GROUP_STREAMS_MIN_ASSIGNMENT_INTERVAL_MS,
      KL_SET_GROUP_STREAMS_ASSIGNMENT_INTERVAL_MS },
    { KL_SET_GROUP_STREAMS_ASSIGNMENT_INTERVAL_MS,
      KL_SET_GROUP_STREAMS_MAX_ASSIGNMENT_INTERVAL_MS },
    { KL_SET_GROUP_STREAMS_MIN_HEARTBEAT_INTERVAL_MS, KL_SET_GROUP_STREAMS_HEARTBEAT_INTERVAL_MS },
    { KL_SET_GROUP_STREAMS_HEARTBEAT_INTERVAL_MS, KL_SET_GROUP_STREAMS_MAX_HEARTBEAT_INTERVAL_MS },
    { KL_SET_GROUP_STREAMS_MIN_SESSION_TIMEOUT_MS, KL_SET_GROUP_STREAMS_SESSION_TIMEOUT_MS },
    { KL_SET_GROUP_STREAMS_SESSION_TIMEOUT_MS, KL_SET_GROUP_STREAMS_MAX_SESSION_TIMEOUT_MS },
    { KL_SET_LOG_CLEANER_MIN_COMPACTION_LAG_MS, KL_SET_LOG_CLEANER_MAX_COMPACTION_LAG_MS },
};

static enum kl_status check_order(struct kl_config *config, enum kl_setting lower,
                                  enum kl_setting upper, struct kl_error *error)
{
    if (kl_config_long(config, lower) <= kl_config_long(config, upper)) {
        return KL_OK;
    }
    /* Report the setting whose source has the higher precedence, since it is the likelier
     * mistake. */
    const bool rejects_lower =
        kl_config_value(config, lower)->source <= kl_config_value(config, upper)->source;
    const enum kl_setting other = rejects_lower ? upper : lower;
    return kl_config_reject(config, rejects_lower ? lower : upper, error,
                            "must not be %s %s, which is %s", rejects_lower ? "above" : "below",
                            kl_setting_row(other)->name, kl_config_text(config, other));
}

static enum kl_status check_address_limit(struct kl_config *config, struct kl_error *error)
{
    if (kl_config_int(config, KL_SET_MAX_CONNECTIONS_PER_IP) == 0 &&
        *kl_config_text(config, KL_SET_MAX_CONNECTIONS_PER_IP_OVERRIDES) == '\0') {
        return kl_config_reject(config, KL_SET_MAX_CONNECTIONS_PER_IP, error,
                                "0 would refuse everyone unless max.connections.per.ip.overrides "
                                "names some addresses");
    }
    return KL_OK;
}

/* The controller uses the session timeout and the broker uses the interval, so one file's values
 * are known to apply together only on a combined node. */
static enum kl_status check_heartbeat_interval(struct kl_config *config, struct kl_error *error)
{
    const int64_t session_ms = kl_config_long(config, KL_SET_BROKER_SESSION_TIMEOUT_MS);
    if (config->node.is_broker && config->node.is_controller &&
        kl_config_is_set(config, KL_SET_BROKER_HEARTBEAT_INTERVAL_MS) &&
        kl_config_long(config, KL_SET_BROKER_HEARTBEAT_INTERVAL_MS) >= session_ms) {
        return kl_config_reject(config, KL_SET_BROKER_HEARTBEAT_INTERVAL_MS, error,
                                "must be below broker.session.timeout.ms, which is %s, or the "
                                "broker is fenced between its heartbeats",
                                kl_config_text(config, KL_SET_BROKER_SESSION_TIMEOUT_MS));
    }
    return KL_OK;
}

/* An unknown key of the plug-in may be a misspelt one, such as the one that turns encryption on, or
 * the one for the replicas of __remote_log_metadata. A dynamic key is left alone, since another
 * broker may have stored it. */
static enum kl_status check_plugin_keys(struct kl_config *config, struct kl_error *error)
{
    KL_EACH(given, config->properties) {
        if (given->key.id == KL_SET_NONE && !given->key.kafka &&
            given->value.source == KL_SOURCE_STATIC &&
            (kl_str_starts_with(given->property.key, KL_STR("rsm.config.")) ||
             kl_str_starts_with(given->property.key, KL_STR("rlmm.config.")))) {
            const char *nearest = kl_key_nearest(given->key.name);
            return kl_fail(error, KL_UNSUPPORTED,
                           "%s: %s: Klamm does not support this setting of the plug-in%s%s",
                           kl_config_location(config, KL_SOURCE_STATIC, given->property.line),
                           given->property.key.data, nearest ? "; the nearest is " : "",
                           nearest ? nearest : "");
        }
    }
    return KL_OK;
}

static bool has_tls(enum kl_security_protocol protocol)
{
    return protocol == KL_PROTOCOL_SSL || protocol == KL_PROTOCOL_SASL_SSL;
}

static bool asks_for_metadata_tls(const struct kl_config *config, struct kl_property property)
{
    const struct kl_str value = kl_str_trim(property.value);
    if (kl_str_is(property.key, "remote.log.metadata.manager.listener.name")) {
        KL_EACH(listener, config->node.listeners) {
            if (kl_str_is_nocase(value, listener->name)) {
                return has_tls(listener->protocol);
            }
        }
    }
    return kl_str_starts_with(property.key, KL_STR("rlmm.config.")) &&
           kl_str_ends_with(property.key, KL_STR(".security.protocol")) &&
           (kl_str_is_nocase(value, "SSL") || kl_str_is_nocase(value, "SASL_SSL"));
}

/* Klamm reaches __remote_log_metadata over the inter-broker listener, whatever Kafka's clients of
 * that topic are told to use. That must not turn their encryption off. */
static enum kl_status check_metadata_tls(struct kl_config *config, struct kl_error *error)
{
    const struct kl_listener_config *listener = config->node.inter_broker_listener;
    KL_EACH(given, config->properties) {
        if (listener && !has_tls(listener->protocol) && given->value.source == KL_SOURCE_STATIC &&
            asks_for_metadata_tls(config, given->property)) {
            return kl_fail(error, KL_UNSUPPORTED,
                           "%s: %s: this asks for TLS, but Klamm reads and writes "
                           "__remote_log_metadata over the inter-broker listener, %s, which has "
                           "none; give that listener TLS, or remove this setting",
                           kl_config_location(config, KL_SOURCE_STATIC, given->property.line),
                           given->property.key.data, listener->name);
        }
    }
    return KL_OK;
}

/* As in Kafka, only a dynamic value is checked here. One in the file is checked with each topic. */
static enum kl_status check_local_retention(struct kl_config *config, enum kl_setting local,
                                            enum kl_setting total, struct kl_error *error)
{
    const struct kl_value *value = kl_config_value(config, local);
    const int64_t limit = kl_config_long(config, total);
    if (value->source < KL_SOURCE_STATIC && limit >= 0 &&
        (value->number == -1 || value->number > limit)) {
        return kl_config_reject(config, local, error,
                                "must not be unlimited or above %s, which is %s",
                                kl_setting_row(total)->name, kl_config_text(config, total));
    }
    return KL_OK;
}

enum kl_status kl_config_cross_check(struct kl_config *config, struct kl_error *error)
{
    for (size_t i = 0; i < KL_COUNT_OF(orders); i++) {
        const enum kl_status status = check_order(config, orders[i].lower, orders[i].upper, error);
        if (status != KL_OK) {
            return status;
        }
    }
    if (kl_config_has_object_store(config)) {
        KL_TRY(check_plugin_keys(config, error));
        KL_TRY(check_metadata_tls(config, error));
    }
    KL_TRY(check_local_retention(config, KL_SET_LOG_LOCAL_RETENTION_MS, KL_SET_LOG_RETENTION_MS,
                                 error));
    KL_TRY(check_local_retention(config, KL_SET_LOG_LOCAL_RETENTION_BYTES,
                                 KL_SET_LOG_RETENTION_BYTES, error));
    const enum kl_status status = check_heartbeat_interval(config, error);
    return status != KL_OK ? status : check_address_limit(config, error);
}
