/* Parses share.auto.offset.reset, including the ISO 8601 duration of by_duration (KIP-1106). */
#include <ctype.h>

#include "klamm/config/group.h"

#define BY_DURATION KL_STR("by_duration:")

/* Removes the first character of *rest if it is letter, in either case. */
static bool take_letter(struct kl_str *rest, char letter)
{
    if (rest->size == 0 || toupper((unsigned char)rest->data[0]) != letter) {
        return false;
    }
    *rest = (struct kl_str){ rest->data + 1, rest->size - 1 };
    return true;
}

static struct kl_str take_digits(struct kl_str *rest)
{
    struct kl_str digits = { rest->data, 0 };
    while (digits.size < rest->size && isdigit((unsigned char)rest->data[digits.size])) {
        digits.size++;
    }
    *rest = (struct kl_str){ rest->data + digits.size, rest->size - digits.size };
    return digits;
}

/* If *rest starts with a number and then unit, removes them, adds their time to *total_ms and
 * returns true. Only seconds may have a fraction. A total that overflows is no match. */
static bool take_component(struct kl_str *rest, char unit, int64_t unit_ms, int64_t *total_ms)
{
    struct kl_str after = *rest;
    int64_t count = 0;
    if (!kl_str_to_i64(take_digits(&after), &count)) {
        return false;
    }
    int64_t sum_ms = *total_ms;
    if (unit == 'S' && (take_letter(&after, '.') || take_letter(&after, ','))) {
        const struct kl_str fraction = take_digits(&after);
        for (size_t i = 0, digit_ms = 100; i < fraction.size; i++, digit_ms /= 10) {
            if (__builtin_add_overflow(sum_ms, (size_t)(fraction.data[i] - '0') * digit_ms,
                                       &sum_ms)) {
                return false;
            }
        }
    }
    if (!take_letter(&after, unit) || __builtin_mul_overflow(count, unit_ms, &count) ||
        __builtin_add_overflow(sum_ms, count, &sum_ms)) {
        return false;
    }
    *rest = after;
    *total_ms = sum_ms;
    return true;
}

static bool parse_duration(struct kl_str rest, int64_t *total_ms)
{
    if (!take_letter(&rest, 'P')) {
        return false;
    }
    bool is_complete = take_component(&rest, 'D', 86400000, total_ms);
    if (take_letter(&rest, 'T')) {
        is_complete = take_component(&rest, 'H', 3600000, total_ms);
        is_complete |= take_component(&rest, 'M', 60000, total_ms);
        is_complete |= take_component(&rest, 'S', 1000, total_ms);
    }
    return is_complete && rest.size == 0;
}

bool kl_offset_reset_parse(struct kl_str text, struct kl_offset_reset *reset)
{
    struct kl_offset_reset parsed = { .strategy = KL_RESET_LATEST };
    if (kl_str_starts_with(text, BY_DURATION)) {
        parsed.strategy = KL_RESET_BY_DURATION;
        const struct kl_str duration = { text.data + BY_DURATION.size,
                                         text.size - BY_DURATION.size };
        if (!parse_duration(duration, &parsed.duration_ms)) {
            return false;
        }
    } else if (kl_str_is(text, "earliest")) {
        parsed.strategy = KL_RESET_EARLIEST;
    } else if (!kl_str_is(text, "latest")) {
        return false;
    }
    *reset = parsed;
    return true;
}
