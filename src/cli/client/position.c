/* Parses positions in a partition, and converts times to and from text. */
#include "client/position.h"

#include <time.h>

#include "klamm/base/clock.h"

bool kl_duration_parse(struct kl_str text, int64_t *duration_ms)
{
    static const char letters[] = "smhd";
    static const int64_t unit_ms[] = { 1000, 60000, 3600000, 86400000 };
    const char *unit = text.size > 1 ? strchr(letters, text.data[text.size - 1]) : NULL;
    int64_t count;
    if (!unit || !kl_str_to_i64((struct kl_str){ text.data, text.size - 1 }, &count) || count < 0 ||
        count > INT32_MAX) {
        return false;
    }
    *duration_ms = count * unit_ms[unit - letters];
    return true;
}

/* Reads the digits after a decimal point, of which the first three count. */
static const char *parse_milliseconds(const char *text, int64_t *milliseconds)
{
    for (int64_t weight = 100; *text >= '0' && *text <= '9'; text++, weight /= 10) {
        *milliseconds += (*text - '0') * weight;
    }
    return text;
}

static bool parse_date(const char *text, int64_t *timestamp)
{
    struct tm parts = { 0 };
    int64_t milliseconds = 0;
    const char *end = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (end && *end == '.') {
        end = parse_milliseconds(end + 1, &milliseconds);
    }
    end = end ? strptime(end, "%z", &parts) : NULL;
    const int64_t zone_s = parts.tm_gmtoff;
    const int day = parts.tm_mday;
    *timestamp = (timegm(&parts) - zone_s) * 1000 + milliseconds;
    return end && *end == '\0' && parts.tm_mday == day && *timestamp >= 0;
}

bool kl_time_parse(const char *text, int64_t *timestamp)
{
    int64_t age_ms;
    if (!kl_duration_parse(kl_str_from(text), &age_ms)) {
        return parse_date(text, timestamp);
    }
    const int64_t then_ms = kl_wall_ms() - age_ms;
    *timestamp = KL_MAX(then_ms, 0);
    return true;
}

struct kl_cli_position kl_position_parse(struct kl_cli *cli, const char *option, bool allows_shift)
{
    const char *text = kl_cli_value(cli, option);
    const bool is_signed = *text == '+' || *text == '-';
    struct kl_cli_position position = { KL_POSITION_TIME };
    if (strcmp(text, "earliest") == 0) {
        position.number = KL_EARLIEST_OFFSET;
    } else if (strcmp(text, "latest") == 0) {
        position.number = KL_LATEST_OFFSET;
    } else if ((allows_shift || !is_signed) && kl_str_to_i64(kl_str_from(text), &position.number)) {
        position.kind = is_signed ? KL_POSITION_SHIFT : KL_POSITION_OFFSET;
    } else if (!kl_time_parse(text, &position.number)) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--%s takes %s" KL_POSITION_FORMS ", not '%s'", option,
                   allows_shift ? "a shift such as -100, " : "", text);
    }
    return position;
}

struct kl_str kl_timestamp_format(struct kl_arena *arena, int64_t timestamp)
{
    const time_t seconds = timestamp / 1000;
    struct tm parts;
    char text[64];
    if (timestamp < 0 || !gmtime_r(&seconds, &parts) ||
        strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S", &parts) == 0) {
        return KL_STR_NULL;
    }
    return kl_arena_format(arena, "%s.%03dZ", text, (int)(timestamp % 1000));
}
