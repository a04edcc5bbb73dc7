/* Parses a position in a partition, as a user writes it: an offset, a time or an age.
 * Threads: the main thread. */
#pragma once

#include "client/partitions.h"

struct kl_cli_position {
    enum {
        KL_POSITION_TIME,
        KL_POSITION_OFFSET,
        KL_POSITION_SHIFT, /* Relative to the current offset. */
    } kind;
    int64_t number; /* A time may be KL_EARLIEST_OFFSET or KL_LATEST_OFFSET. */
};

#define KL_TIME_FORMS \
    "an age such as 90s, 15m, 2h or 7d, or a time with its zone such as 2026-01-31T09:00:00Z"

/* The forms other than a shift, for an option's help. */
#define KL_POSITION_FORMS "earliest, latest, an offset, " KL_TIME_FORMS

/* Parses the value of an option that was given. Exits with a usage error if it is malformed. */
struct kl_cli_position kl_position_parse(struct kl_cli *cli, const char *option, bool allows_shift);

/* Parses one of KL_TIME_FORMS. */
bool kl_time_parse(const char *text, int64_t *timestamp);

/* Parses a duration such as "90s", "15m", "2h" or "7d". */
bool kl_duration_parse(struct kl_str text, int64_t *duration_ms);

/* Formats a timestamp like 2026-01-31T09:00:00.000Z. A negative one gives the null slice. */
struct kl_str kl_timestamp_format(struct kl_arena *arena, int64_t timestamp);
