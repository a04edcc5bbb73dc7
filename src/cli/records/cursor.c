/* Turns --from, --until and --last into offsets for each partition. */
#include "records/cursor.h"

#include <inttypes.h>

#define MAX_COUNTED_RANGE 1000000

/* The offsets that are asked for, in this order. The high watermark comes before the end, so that
 * only an open transaction can put the end below it. */
enum query {
    LOG_START,
    HIGH_WATERMARK,
    READABLE_END,
    FROM_TIME,
    UNTIL_TIME,
    QUERY_COUNT,
};

void kl_cursor_fail(struct kl_cursor *cursor, struct kl_leaders *leaders, int16_t error_code)
{
    if (kl_wire_error_is_retriable(error_code)) {
        kl_leaders_fail(leaders, cursor->tracked, kl_wire_error_message(error_code));
    } else {
        kl_cli_succeeded(leaders->cli, error_code, KL_STR_NULL, "cannot read %s:%d",
                         cursor->tracked->name.topic.data, cursor->tracked->name.index);
        cursor->state = KL_CURSOR_FINISHED;
    }
}

static void count_range_before(struct kl_cursor *cursor, int64_t end, int64_t length)
{
    cursor->state = KL_CURSOR_COUNTING;
    cursor->count.range_end = end;
    cursor->count.range_start = KL_MAX(cursor->count.log_start, end - length);
    cursor->count.offsets.count = 0;
    cursor->position = cursor->count.range_start;
}

bool kl_cursor_count(struct kl_cursor *cursor, const struct kl_record *record)
{
    if (record->offset >= cursor->count.range_end) {
        return false;
    }
    KL_VEC_PUSH(&cursor->count.offsets, record->offset);
    return true;
}

static void finish_counted_range(struct kl_cursor *cursor)
{
    const int64_t found = (int64_t)cursor->count.offsets.count;
    const int64_t start = cursor->count.range_start;
    if (found < cursor->count.needed && start > cursor->count.log_start) {
        const int64_t doubled = 2 * (cursor->count.range_end - start);
        cursor->count.needed -= found;
        count_range_before(cursor, start, KL_MIN(doubled, MAX_COUNTED_RANGE));
        return;
    }
    cursor->position = found > cursor->count.needed
                           ? cursor->count.offsets.items[found - cursor->count.needed]
                           : start;
    cursor->state = KL_CURSOR_READING;
    KL_VEC_FINI(&cursor->count.offsets);
}

void kl_cursor_advance(struct kl_cursor *cursor)
{
    if (cursor->state == KL_CURSOR_COUNTING && cursor->position >= cursor->count.range_end) {
        finish_counted_range(cursor);
    }
    if (cursor->state == KL_CURSOR_READING && cursor->position >= cursor->stop_offset) {
        cursor->state = KL_CURSOR_FINISHED;
    }
}

static int64_t offset_of(struct kl_cli_position position, const int64_t *offsets,
                         enum query by_time)
{
    if (position.kind == KL_POSITION_OFFSET) {
        return KL_MAX(position.number, offsets[LOG_START]);
    }
    if (position.number == KL_EARLIEST_OFFSET) {
        return offsets[LOG_START];
    }
    return position.number == KL_LATEST_OFFSET || offsets[by_time] < 0 ? offsets[READABLE_END]
                                                                       : offsets[by_time];
}

static void move_into_range(struct kl_cursor *cursor, const int64_t *offsets)
{
    const struct kl_named_partition name = cursor->tracked->name;
    if (cursor->position < offsets[LOG_START]) {
        kl_cli_warn("offsets %" PRId64 " to %" PRId64
                    " of %s:%d were deleted before they were read",
                    cursor->position, offsets[LOG_START] - 1, name.topic.data, name.index);
        cursor->position = offsets[LOG_START];
    } else if (cursor->position > offsets[HIGH_WATERMARK]) {
        kl_cli_warn("%s:%d ends at offset %" PRId64 ", not %" PRId64 "; reading on from its end",
                    name.topic.data, name.index, offsets[HIGH_WATERMARK], cursor->position);
        cursor->position = offsets[HIGH_WATERMARK];
        if (cursor->stop_offset != INT64_MAX) {
            cursor->stop_offset = KL_MIN(cursor->stop_offset, cursor->position);
        }
    }
}

static int64_t stop_offset_of(const struct kl_cursor *cursor,
                              const struct kl_cli_consumer_options *options, const int64_t *offsets)
{
    if (options->is_following) {
        return INT64_MAX;
    }
    const int64_t end = offsets[READABLE_END];
    const int64_t until = offset_of(options->until, offsets, UNTIL_TIME);
    if (until >= end && end < offsets[HIGH_WATERMARK]) {
        kl_cli_warn("%s:%d has an open transaction at offset %" PRId64
                    "; --uncommitted reads past it",
                    cursor->tracked->name.topic.data, cursor->tracked->name.index, end);
    }
    return KL_MIN(until, end);
}

static void resolve(struct kl_cursor *cursor, const struct kl_cli_consumer_options *options,
                    const int64_t *offsets)
{
    cursor->state = KL_CURSOR_READING;
    if (cursor->stop_offset < 0) {
        cursor->stop_offset = stop_offset_of(cursor, options, offsets);
    }
    if (cursor->position < 0 && cursor->count.needed > 0) {
        cursor->count.log_start = offsets[LOG_START];
        count_range_before(cursor, KL_MIN(cursor->stop_offset, offsets[READABLE_END]),
                           KL_MIN(cursor->count.needed, MAX_COUNTED_RANGE));
    } else {
        if (cursor->position < 0) {
            cursor->position = offset_of(cursor->from, offsets, FROM_TIME);
            cursor->start_offset = KL_MIN(cursor->position, offsets[HIGH_WATERMARK]);
        }
        /* A group that committed a position past the end would skip the next records to arrive. */
        move_into_range(cursor, offsets);
    }
    kl_cursor_advance(cursor);
}

static int64_t time_or_none(struct kl_cli_position position)
{
    return position.kind == KL_POSITION_TIME && position.number >= 0 ? position.number : INT64_MIN;
}

void kl_cursors_resolve(struct kl_cursor_list cursors, struct kl_leaders *leaders,
                        const struct kl_cli_consumer_options *options)
{
    struct kl_cli *cli = leaders->cli;
    struct kl_named_partition_array names = { 0 };
    struct kl_cursor_list due = { 0 };
    KL_EACH(cursor, cursors) {
        if ((*cursor)->state == KL_CURSOR_RESOLVING &&
            kl_leaders_is_ready(leaders, (*cursor)->tracked)) {
            *kl_named_partition_push(cli->arena, &names) = (*cursor)->tracked->name;
            KL_VEC_PUSH(&due, *cursor);
        }
    }
    const int64_t timestamps[QUERY_COUNT] = {
        [LOG_START] = KL_EARLIEST_OFFSET,
        [HIGH_WATERMARK] = KL_LATEST_OFFSET,
        [READABLE_END] = KL_LATEST_OFFSET,
        [FROM_TIME] = time_or_none(options->from),
        [UNTIL_TIME] = time_or_none(options->until),
    };
    const struct kl_offset_result *results[QUERY_COUNT] = { 0 };
    for (enum query query = 0; due.count > 0 && query < QUERY_COUNT; query++) {
        if (timestamps[query] != INT64_MIN) {
            results[query] =
                kl_partitions_attempt_offsets(cli, leaders->metadata, names, timestamps[query],
                                              options->reads_committed && query != HIGH_WATERMARK);
        }
    }
    for (size_t i = 0; i < due.count; i++) {
        int64_t offsets[QUERY_COUNT];
        int16_t error_code = KL_WIRE_NONE;
        for (enum query query = 0; query < QUERY_COUNT; query++) {
            offsets[query] = results[query] ? results[query][i].offset : -1;
            if (results[query] && results[query][i].error_code != KL_WIRE_NONE) {
                error_code = results[query][i].error_code;
            }
        }
        if (error_code == KL_WIRE_NONE) {
            resolve(due.items[i], options, offsets);
        } else {
            kl_cursor_fail(due.items[i], leaders, error_code);
        }
    }
    KL_VEC_FINI(&due);
}
