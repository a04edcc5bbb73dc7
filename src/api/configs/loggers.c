/* Describes and alters log levels through the BROKER_LOGGER config resource (KIP-412). As in Kafka,
 * a change lasts until the process exits, and a logger without a level of its own inherits the
 * level of "root". */
#include <pthread.h>

#include "configs.h"
#include "klamm/base/logging.h"

#define ROOT KL_LOGGER_COUNT
#define SOURCE_LOGGER 6 /* Kafka's ConfigSource code for logger configs. */

static struct {
    pthread_mutex_t mutex;
    bool is_initialized; /* Whether the fields below have been read from the loggers. */
    enum kl_level root_level;
    bool has_own_level[KL_LOGGER_COUNT];
} loggers = { .mutex = PTHREAD_MUTEX_INITIALIZER };

static void lock_loggers(void)
{
    pthread_mutex_lock(&loggers.mutex);
    if (!loggers.is_initialized) {
        loggers.is_initialized = true;
        loggers.root_level = kl_logger_level(KL_LOGGER_SERVER);
        for (enum kl_logger logger = 0; logger < KL_LOGGER_COUNT; logger++) {
            loggers.has_own_level[logger] = kl_logger_level(logger) != loggers.root_level;
        }
    }
}

static const char *name_of(enum kl_logger logger)
{
    return logger == ROOT ? "root" : kl_logger_name(logger);
}

static bool find_logger(struct kl_str name, enum kl_logger *logger)
{
    for (*logger = 0; *logger <= ROOT; ++*logger) {
        if (kl_str_is(name, name_of(*logger))) {
            return true;
        }
    }
    return false;
}

struct kl_config_entries kl_loggers_describe(struct kl_arena *arena)
{
    struct kl_config_entry *entries = KL_ARENA_ARRAY(arena, struct kl_config_entry, ROOT + 1);
    lock_loggers();
    for (enum kl_logger logger = 0; logger <= ROOT; logger++) {
        const enum kl_level level = logger == ROOT ? loggers.root_level : kl_logger_level(logger);
        entries[logger] = (struct kl_config_entry){
            .name = kl_str_from(name_of(logger)),
            .value = kl_str_from(kl_level_name(level)),
            .source = (enum kl_source)SOURCE_LOGGER,
        };
    }
    pthread_mutex_unlock(&loggers.mutex);
    return (struct kl_config_entries){ entries, ROOT + 1 };
}

struct level_change {
    enum kl_logger logger;
    bool has_level;
    enum kl_level level;
};

static struct kl_api_error parse(const struct kl_incremental_alter_configs_request_config *change,
                                 struct level_change *level_change, struct kl_arena *arena)
{
    level_change->has_level = change->config_operation == KL_CONFIG_SET;
    if (!level_change->has_level && change->config_operation != KL_CONFIG_DELETE) {
        return kl_config_api_error(arena, KL_WIRE_INVALID_REQUEST,
                                   "A log level can only be set or deleted");
    }
    if (!find_logger(change->name, &level_change->logger)) {
        return kl_config_api_error(arena, KL_WIRE_INVALID_CONFIG, "There is no logger named %.*s",
                                   KL_STR_ARG(change->name));
    }
    if (level_change->has_level && !kl_level_parse(change->value, &level_change->level)) {
        return kl_config_api_error(
            arena, KL_WIRE_INVALID_CONFIG,
            "The level of %s must be one of TRACE, DEBUG, INFO, WARN, ERROR, "
            "FATAL, not \"%.*s\"",
            name_of(level_change->logger), KL_STR_ARG(change->value));
    }
    if (!level_change->has_level && level_change->logger == ROOT) {
        return kl_config_api_error(arena, KL_WIRE_INVALID_REQUEST,
                                   "The root logger's level cannot be deleted");
    }
    return KL_SUCCESS;
}

static void apply(struct level_change level_change)
{
    KL_WARN(CONFIG, "the log level of %s is now %s", name_of(level_change.logger),
            level_change.has_level ? kl_level_name(level_change.level) : "the root's");
    lock_loggers();
    if (level_change.logger == ROOT) {
        loggers.root_level = level_change.level;
    } else {
        loggers.has_own_level[level_change.logger] = level_change.has_level;
    }
    for (enum kl_logger logger = 0; logger < KL_LOGGER_COUNT; logger++) {
        if (!loggers.has_own_level[logger]) {
            kl_logger_set_level(logger, loggers.root_level);
        } else if (logger == level_change.logger) {
            kl_logger_set_level(logger, level_change.level);
        }
    }
    pthread_mutex_unlock(&loggers.mutex);
}

struct kl_api_error
kl_loggers_alter(struct kl_incremental_alter_configs_request_config_array changes,
                 bool validate_only, struct kl_arena *arena)
{
    struct level_change *parsed = KL_ARENA_ARRAY(arena, struct level_change, changes.count);
    for (size_t i = 0; i < changes.count; i++) {
        const struct kl_api_error result = parse(&changes.items[i], &parsed[i], arena);
        if (result.error != KL_WIRE_NONE) {
            return result;
        }
    }
    for (size_t i = 0; i < changes.count && !validate_only; i++) {
        apply(parsed[i]);
    }
    return KL_SUCCESS;
}
