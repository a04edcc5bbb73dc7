/* Formats, escapes and rate-limits log lines, and writes them to standard error. */
#include "klamm/base/logging.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "klamm/base/assert.h"
#include "klamm/base/clock.h"
#include "klamm/base/utf8.h"

/* A line fits in PIPE_BUF, so each write is atomic and lines from different threads never
 * interleave. */
#define MAX_LINE_BYTES 4096
#define TAIL_BYTES 64

#define BURST_LINES 10
#define LINE_INTERVAL_MS INT64_C(1000)

static const char *const logger_names[KL_LOGGER_COUNT] = {
    [KL_LOGGER_SERVER] = "server",   [KL_LOGGER_CONFIG] = "config",
    [KL_LOGGER_NET] = "net",         [KL_LOGGER_SECURITY] = "security",
    [KL_LOGGER_API] = "api",         [KL_LOGGER_STORAGE] = "storage",
    [KL_LOGGER_QUORUM] = "quorum",   [KL_LOGGER_CONTROLLER] = "controller",
    [KL_LOGGER_CLUSTER] = "cluster", [KL_LOGGER_REPLICA] = "replica",
    [KL_LOGGER_GROUP] = "group",     [KL_LOGGER_TXN] = "txn",
    [KL_LOGGER_SHARE] = "share",     [KL_LOGGER_TIERING] = "tiering",
};

static const char *const level_names[] = {
    [KL_LEVEL_TRACE] = "TRACE", [KL_LEVEL_DEBUG] = "DEBUG", [KL_LEVEL_INFO] = "INFO",
    [KL_LEVEL_WARN] = "WARN",   [KL_LEVEL_ERROR] = "ERROR", [KL_LEVEL_FATAL] = "FATAL",
};

/* Each logger's level, stored relative to INFO so that the initial zero means INFO. */
static atomic_int levels[KL_LOGGER_COUNT];

static atomic_bool uses_json;

void kl_logging_use_json(void)
{
    uses_json = true;
}

const char *kl_logger_name(enum kl_logger logger)
{
    return logger_names[logger];
}

enum kl_level kl_logger_level(enum kl_logger logger)
{
    return KL_LEVEL_INFO + atomic_load_explicit(&levels[logger], memory_order_relaxed);
}

void kl_logger_set_level(enum kl_logger logger, enum kl_level level)
{
    atomic_store_explicit(&levels[logger], (int)level - KL_LEVEL_INFO, memory_order_relaxed);
}

const char *kl_level_name(enum kl_level level)
{
    return level_names[level];
}

bool kl_level_parse(struct kl_str name, enum kl_level *level)
{
    for (size_t i = 0; i < KL_COUNT_OF(level_names); i++) {
        if (kl_str_is_nocase(name, level_names[i])) {
            *level = (enum kl_level)i;
            return true;
        }
    }
    return false;
}

/* Takes a token from the limit's token bucket, or returns false if it is empty. The bucket is
 * stored as the time at which it will be full again. */
static bool take_token(struct kl_logger_rate_limit *limit)
{
    const int64_t now_ms = kl_monotonic_ms();
    int64_t refilled_at_ms = atomic_load(&limit->refilled_at_ms);
    do {
        if (refilled_at_ms - now_ms > (BURST_LINES - 1) * LINE_INTERVAL_MS) {
            atomic_fetch_add(&limit->suppressed, 1);
            return false;
        }
    } while (!atomic_compare_exchange_weak(&limit->refilled_at_ms, &refilled_at_ms,
                                           KL_MAX(refilled_at_ms, now_ms) + LINE_INTERVAL_MS));
    return true;
}

static size_t write_prefix(char *line, enum kl_logger logger, enum kl_level level, bool is_json)
{
    const int64_t now_ms = kl_wall_ms();
    const time_t seconds = now_ms / 1000;
    struct tm utc;
    const size_t size = strftime(line, MAX_LINE_BYTES, is_json ? "{\"time\":\"%FT%T" : "%FT%T",
                                 gmtime_r(&seconds, &utc));
    const char *rest =
        is_json ? ".%03dZ\",\"level\":\"%s\",\"logger\":\"%s\",\"message\":\"" : ".%03dZ %-5s %s: ";
    return size + (size_t)snprintf(line + size, MAX_LINE_BYTES - size, rest, (int)(now_ms % 1000),
                                   level_names[level], logger_names[logger]);
}

static bool is_control(const unsigned char *at, size_t char_size)
{
    return char_size == 1 ? at[0] < ' ' || at[0] == 0x7f : at[0] == 0xc2 && at[1] < 0xa0;
}

static size_t append_escaped(char *line, size_t size, struct kl_str text, bool is_json)
{
    while (text.size > 0 && size < MAX_LINE_BYTES - TAIL_BYTES) {
        const unsigned char *at = (const unsigned char *)text.data;
        size_t taken = kl_utf8_char_size(text);
        if (taken == 0 || is_control(at, taken)) {
            size += (size_t)snprintf(line + size, MAX_LINE_BYTES - size,
                                     is_json ? "\\\\x%02x" : "\\x%02x", at[0]);
            taken = 1;
        } else {
            if (is_json && (at[0] == '"' || at[0] == '\\')) {
                line[size++] = '\\';
            }
            memcpy(line + size, at, taken);
            size += taken;
        }
        text = (struct kl_str){ text.data + taken, text.size - taken };
    }
    return size;
}

void kl_logger_write(enum kl_logger logger, enum kl_level level, struct kl_logger_rate_limit *limit,
                     const char *format, ...)
{
    if (level < kl_logger_level(logger) || (limit && !take_token(limit))) {
        return;
    }
    const int saved_errno = errno;
    char message[MAX_LINE_BYTES];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof(message), format, args);
    va_end(args);

    char line[MAX_LINE_BYTES];
    const bool is_json = uses_json;
    size_t size = append_escaped(line, write_prefix(line, logger, level, is_json),
                                 kl_str_from(message), is_json);
    const unsigned suppressed = limit ? atomic_exchange(&limit->suppressed, 0) : 0;
    if (suppressed > 0) {
        size += (size_t)snprintf(line + size, sizeof(line) - size, " (%u similar lines suppressed)",
                                 suppressed);
    }
    size += (size_t)snprintf(line + size, sizeof(line) - size, "%s\n", is_json ? "\"}" : "");
    while (write(STDERR_FILENO, line, size) < 0 && errno == EINTR) {
    }
    errno = saved_errno;
}

void kl_panic(const char *file, int line, const char *what)
{
    kl_logger_write(KL_LOGGER_SERVER, KL_LEVEL_FATAL, NULL, "bug at %s:%d: %s", file, line, what);
    abort();
}
