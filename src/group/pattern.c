/* Matches regular expressions with PCRE2's non-backtracking (DFA) matcher, restricted to RE2
 * syntax. */
#include "klamm/group/pattern.h"

#include <time.h>

#include "klamm/base/regex.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/topic_name.h"

/* The workspace size limits the number of simultaneous matcher states, and so the work per
 * character. */
#define WORKSPACE_INTS 12000

/* A smaller workspace for long names. A match cannot be interrupted, and its cost grows with the
 * name's length and the square of the number of states. With this size, a 32 KiB transactional id
 * costs no more than the longest topic name. */
#define LONG_NAME_WORKSPACE_INTS 1000

static int64_t cpu_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return ((int64_t)now.tv_sec * 1000) + (now.tv_nsec / 1000000);
}

struct kl_pattern {
    pcre2_code *code;
    pcre2_match_data *match;
    int64_t deadline_ms;
    int workspace[WORKSPACE_INTS];
};

enum kl_status kl_pattern_new(struct kl_str text, struct kl_pattern **pattern,
                              struct kl_error *error)
{
    if (text.size > KL_PATTERN_MAX_BYTES) {
        return kl_fail(error, KL_LIMIT, "it is longer than %d bytes", KL_PATTERN_MAX_BYTES);
    }
    pcre2_code *code = NULL;
    const enum kl_status status =
        kl_regex_compile(text, KL_REGEX_RE2, PCRE2_ANCHORED | PCRE2_NO_AUTO_POSSESS, &code, error);
    if (status != KL_OK) {
        return status;
    }
    *pattern = KL_NEW(struct kl_pattern);
    (*pattern)->code = code;
    (*pattern)->match = pcre2_match_data_create(1, NULL);
    (*pattern)->deadline_ms = cpu_ms() + KL_PATTERN_MAX_CPU_MS;
    return KL_OK;
}

void kl_pattern_free(struct kl_pattern *pattern)
{
    if (pattern) {
        pcre2_match_data_free(pattern->match);
        pcre2_code_free(pattern->code);
        free(pattern);
    }
}

enum kl_status kl_pattern_match(struct kl_pattern *pattern, struct kl_str name, bool *matches,
                                struct kl_error *error)
{
    const size_t capacity =
        name.size > KL_TOPIC_NAME_MAX ? LONG_NAME_WORKSPACE_INTS : WORKSPACE_INTS;
    const int result = kl_str_is_utf8(name)
                           ? pcre2_dfa_match(pattern->code, (PCRE2_SPTR)name.data, name.size, 0, 0,
                                             pattern->match, NULL, pattern->workspace, capacity)
                           : PCRE2_ERROR_NOMATCH;
    if ((result < 0 && result != PCRE2_ERROR_NOMATCH) || cpu_ms() > pattern->deadline_ms) {
        return kl_fail(error, KL_LIMIT, "it takes too much work to match");
    }
    /* PCRE2 reports the longest match first. It must cover the whole name. */
    *matches = result >= 0 && pcre2_get_ovector_pointer(pattern->match)[1] == name.size;
    return KL_OK;
}

enum kl_status kl_pattern_resolve(struct kl_str text, const struct kl_image *image,
                                  struct kl_arena *arena, struct kl_str_array *topics,
                                  struct kl_error *error)
{
    *topics = (struct kl_str_array){ 0 };
    struct kl_pattern *pattern = NULL;
    enum kl_status status = kl_pattern_new(text, &pattern, error);
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        bool matches = false;
        if (!pattern ||
            (status = kl_pattern_match(pattern, topic->name, &matches, error)) != KL_OK) {
            break;
        }
        if (matches) {
            *kl_str_push(arena, topics) = kl_arena_str(arena, topic->name);
        }
    }
    kl_pattern_free(pattern);
    return status;
}
