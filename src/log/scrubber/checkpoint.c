/* Saves and restores the scrubber's progress in each log directory's scrub-checkpoint file. */
#include "scrubber/checkpoint.h"

#include <inttypes.h>

#include "checkpoint_file.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "manager/manager.h"
#include "partition/log.h"
#include "partition/verify.h"

struct loading {
    struct kl_map logs; /* Keyed by "<topic>-<partition>". */
    int64_t now_ms;
    int64_t pass_began_ms;
};

static struct kl_path path_of(const struct kl_log_dir *dir)
{
    return kl_path_of("%s/scrub-checkpoint", kl_log_dir_path(dir));
}

/* Ignores times in the future. Otherwise a clock that was once set wrong would postpone
 * scrubbing. */
static bool take_line(void *arg, struct kl_str line)
{
    struct loading *loading = arg;
    int64_t began_ms;
    if (kl_str_to_i64(line, &began_ms)) {
        if (began_ms <= loading->now_ms) {
            loading->pass_began_ms = KL_MAX(loading->pass_began_ms, began_ms);
        }
        return true;
    }
    struct kl_scrub_progress entry;
    struct kl_str topic_id;
    if (!kl_str_split(&line, ' ', &entry.name) || !kl_str_split(&line, ' ', &topic_id) ||
        !kl_uuid_parse(topic_id, &entry.topic_id) ||
        !kl_checkpoint_take_number(&line, INT64_MAX, &entry.base_offset) ||
        !kl_checkpoint_take_number(&line, INT64_MAX, &entry.size) ||
        !kl_checkpoint_take_number(&line, entry.size, &entry.position) ||
        !kl_checkpoint_take_number(&line, INT64_MAX, &entry.scrubbed_ms)) {
        return false;
    }
    struct kl_log *log = kl_map_get(&loading->logs, kl_str_bytes(entry.name));
    if (log && entry.scrubbed_ms <= loading->now_ms) {
        kl_log_restore_scrub_progress(log, &entry);
    }
    return true;
}

int64_t kl_scrub_checkpoint_load(struct kl_log_dir *dir)
{
    struct loading loading = { .now_ms = kl_wall_ms() };
    struct kl_log_list logs = kl_log_manager_list_dir(kl_log_dir_manager(dir), dir);
    KL_EACH(log, logs) {
        kl_map_put(&loading.logs, kl_str_bytes(kl_log_name(*log)), *log);
    }
    struct kl_error error;
    const enum kl_status status =
        kl_log_dir_is_offline(dir)
            ? KL_NOT_FOUND
            : kl_checkpoint_read(path_of(dir).text, take_line, &loading, &error);
    if (status != KL_OK && status != KL_NOT_FOUND) {
        KL_WARN(STORAGE, "%s; some segments will be verified again", error.message);
    }
    kl_map_fini(&loading.logs);
    kl_log_list_fini(&logs);
    return loading.pass_began_ms;
}

struct entries {
    struct kl_buf lines;
    size_t count;
};

static void add_entry(void *arg, const struct kl_scrub_progress *progress)
{
    struct entries *entries = arg;
    kl_buf_printf(&entries->lines, "%.*s %s %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 "\n",
                  KL_STR_ARG(progress->name), kl_uuid_format(progress->topic_id).text,
                  progress->base_offset, progress->size, progress->position, progress->scrubbed_ms);
    entries->count++;
}

size_t kl_scrub_checkpoint_save(struct kl_log_dir *dir, int64_t pass_began_ms)
{
    if (kl_log_dir_is_offline(dir)) {
        return 0;
    }
    struct entries entries = { .count = 1 };
    kl_buf_printf(&entries.lines, "%" PRId64 "\n", pass_began_ms);
    struct kl_log_list logs = kl_log_manager_list_dir(kl_log_dir_manager(dir), dir);
    KL_EACH(log, logs) {
        kl_log_visit_scrub_progress(*log, add_entry, &entries);
    }
    kl_log_list_fini(&logs);

    struct kl_buf text = { 0 };
    kl_checkpoint_format(&text, entries.count, kl_buf_str(&entries.lines));
    const size_t size = text.size;
    struct kl_error error;
    kl_log_dir_report(dir, kl_path_replace(path_of(dir).text, kl_buf_bytes(&text), &error), &error);
    kl_buf_fini(&text);
    kl_buf_fini(&entries.lines);
    return size;
}
