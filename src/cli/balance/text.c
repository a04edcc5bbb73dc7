/* Words the sizes, times and counts in the messages about a plan. */
#include "balance/text.h"

#include <inttypes.h>

#include "output.h"

const char *kl_text_size(struct kl_cli *cli, int64_t bytes)
{
    struct kl_buf buf = { 0 };
    kl_output_size(&buf, (double)bytes);
    const struct kl_str text = kl_arena_str(cli->arena, kl_buf_str(&buf));
    kl_buf_fini(&buf);
    return text.data;
}

const char *kl_text_duration(struct kl_cli *cli, int64_t duration_ms)
{
    const int64_t seconds = duration_ms / 1000 + (duration_ms % 1000 > 0);
    const int64_t minutes = (seconds + 30) / 60;
    if (seconds < 100) {
        return kl_arena_format(cli->arena, "%" PRId64 " s", seconds).data;
    }
    if (minutes < 100) {
        return kl_arena_format(cli->arena, "%" PRId64 " min", minutes).data;
    }
    return kl_arena_format(cli->arena, "%" PRId64 " h %" PRId64 " min", minutes / 60, minutes % 60)
        .data;
}

const char *kl_text_count(struct kl_cli *cli, int64_t count, const char *noun)
{
    return kl_arena_format(cli->arena, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s").data;
}

const char *kl_text_throttle(struct kl_cli *cli, int64_t bytes_per_s)
{
    if (bytes_per_s == 0) {
        return "without a throttle";
    }
    return kl_arena_format(cli->arena, "at up to %s/s for each broker",
                           kl_text_size(cli, bytes_per_s))
        .data;
}
