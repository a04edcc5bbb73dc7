/* Application logging: one line per event on standard error. Control characters and invalid
 * UTF-8 in a message are escaped, so text from a client is safe to log.
 * Threads: any. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/macros.h"
#include "klamm/base/slice.h"

enum kl_level {
    KL_LEVEL_TRACE,
    KL_LEVEL_DEBUG,
    KL_LEVEL_INFO,
    KL_LEVEL_WARN,
    KL_LEVEL_ERROR,
    KL_LEVEL_FATAL,
};

/* Each logger has its own level. */
enum kl_logger {
    KL_LOGGER_SERVER,
    KL_LOGGER_CONFIG,
    KL_LOGGER_NET,
    KL_LOGGER_SECURITY,
    KL_LOGGER_API,
    KL_LOGGER_STORAGE,
    KL_LOGGER_QUORUM,
    KL_LOGGER_CONTROLLER,
    KL_LOGGER_CLUSTER,
    KL_LOGGER_REPLICA,
    KL_LOGGER_GROUP,
    KL_LOGGER_TXN,
    KL_LOGGER_SHARE,
    KL_LOGGER_TIERING,
    KL_LOGGER_COUNT,
};

const char *kl_logger_name(enum kl_logger logger);
enum kl_level kl_logger_level(enum kl_logger logger);
void kl_logger_set_level(enum kl_logger logger, enum kl_level level);

/* Makes each later line a JSON object with time, level, logger and message. */
void kl_logging_use_json(void);

/* "INFO" and so on, as in Kafka. Parsing ignores case. */
const char *kl_level_name(enum kl_level level);
bool kl_level_parse(struct kl_str name, enum kl_level *level);

/* A rate limit that allows a burst of ten lines, and then about one per second. Zero it before
 * use. */
struct kl_logger_rate_limit {
    _Atomic int64_t refilled_at_ms;
    atomic_uint suppressed;
};

/* Logs one line. limit may be NULL. After lines were suppressed, the next line reports how many. */
void kl_logger_write(enum kl_logger logger, enum kl_level level, struct kl_logger_rate_limit *limit,
                     const char *format, ...) KL_PRINTF(4, 5);

/* logger is an enum kl_logger value without its prefix: KL_INFO(NET, "listening on %s",
 * address). */
#define KL_DEBUG(logger, ...) kl_logger_write(KL_LOGGER_##logger, KL_LEVEL_DEBUG, NULL, __VA_ARGS__)
#define KL_INFO(logger, ...) kl_logger_write(KL_LOGGER_##logger, KL_LEVEL_INFO, NULL, __VA_ARGS__)
#define KL_WARN(logger, ...) kl_logger_write(KL_LOGGER_##logger, KL_LEVEL_WARN, NULL, __VA_ARGS__)
#define KL_ERROR(logger, ...) kl_logger_write(KL_LOGGER_##logger, KL_LEVEL_ERROR, NULL, __VA_ARGS__)

/* Rate-limited logging, for lines that a client can trigger repeatedly. Each call site has its
 * own limit. Usage: KL_LOG_LIMITED(NET, WARN, "closed %s: %s", peer, cause). */
#define KL_LOG_LIMITED(logger, level, ...)                                               \
    do {                                                                                 \
        static struct kl_logger_rate_limit site_limit;                                   \
        kl_logger_write(KL_LOGGER_##logger, KL_LEVEL_##level, &site_limit, __VA_ARGS__); \
    } while (0)
