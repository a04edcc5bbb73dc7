/* Parses and formats the text of Kafka's checkpoint files. */
#include "checkpoint_file.h"

#include "klamm/base/file.h"

#define MAX_CHECKPOINT_BYTES (256 * KL_MIB)

static bool next_line(struct kl_str *rest, struct kl_str *line)
{
    while (kl_str_split(rest, '\n', line)) {
        *line = kl_str_trim(*line);
        if (line->size > 0) {
            return true;
        }
    }
    return false;
}

bool kl_checkpoint_parse(struct kl_str text, bool (*take)(void *, struct kl_str), void *arg)
{
    struct kl_str line;
    int64_t count;
    if (!next_line(&text, &line) || !kl_str_is(line, "0") || !next_line(&text, &line) ||
        !kl_str_to_i64(line, &count)) {
        return false;
    }
    int64_t taken = 0;
    for (; next_line(&text, &line); taken++) {
        if (!take(arg, line)) {
            return false;
        }
    }
    return taken == count;
}

enum kl_status kl_checkpoint_read(const char *path, bool (*take)(void *, struct kl_str), void *arg,
                                  struct kl_error *error)
{
    struct kl_buf text = { 0 };
    enum kl_status status = kl_path_read(path, MAX_CHECKPOINT_BYTES, &text, error);
    if (status == KL_OK && text.size == 0) {
        status = kl_fail(error, KL_NOT_FOUND, "%s is empty", path);
    } else if (status == KL_OK && !kl_checkpoint_parse(kl_buf_str(&text), take, arg)) {
        status = kl_fail(error, KL_CORRUPT, "%s is malformed", path);
    }
    kl_buf_fini(&text);
    return status;
}

void kl_checkpoint_format(struct kl_buf *out, size_t count, struct kl_str lines)
{
    kl_buf_printf(out, "0\n%zu\n", count);
    kl_buf_append_str(out, lines);
}

bool kl_checkpoint_take_number(struct kl_str *rest, int64_t max, int64_t *value)
{
    struct kl_str field;
    return kl_str_split(rest, ' ', &field) && kl_str_to_i64(field, value) && *value >= 0 &&
           *value <= max;
}
