#include "scrubber/checkpoint.h"

#include <inttypes.h>

#include "checkpoint_file.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "partition/index_repair.h"

struct entry {
    struct kl_str name;
    struct kl_uuid topic_id;
    int64_t base_offset;
    int64_t size;
    int64_t position;
    int64_t scrubbed_ms;
};

struct loading {
    struct kl_map logs; /* By name. */
    int64_t now_ms;
    int64_t pass_began_ms;
};

static struct kl_path path_of(const struct kl_log_dir *dir)
{
    return kl_path_of("%s/scrub-checkpoint", dir->path);
}

static bool is_in_use(struct kl_log_dir *dir)
{
    return dir->holds_partitions && !atomic_load(&dir->is_offline);
}

/* A scrub that resumed inside a batch would report damage where there is none. Hold layout_mutex.
 */
static bool is_batch_boundary(struct kl_log *log, const struct kl_segment *segment,
                              int64_t position)
{
    struct kl_scanner scanner;
    struct kl_stored_batch frame;
    struct kl_error error;
    if (kl_segment_scan(log, segment, position, &scanner, &error) != KL_OK) {
        return false;
    }
    const enum kl_status status = kl_scanner_next(&scanner, &frame, &error);
    kl_scanner_close(&scanner);
    return status == KL_OK || status == KL_NOT_FOUND;
}

static void restore(struct kl_log *log, const struct entry *entry)
{
    pthread_mutex_lock(&log->layout_mutex);
    pthread_mutex_lock(&log->mutex);
    struct kl_segment *segment = kl_log_find_segment(log, entry->base_offset);
    const bool is_unchanged = segment && segment->size == entry->size &&
                              kl_uuid_equal(log->identity.topic_id, entry->topic_id);
    pthread_mutex_unlock(&log->mutex);
    if (is_unchanged &&
        (entry->position == 0 || is_batch_boundary(log, segment, entry->position))) {
        pthread_mutex_lock(&log->mutex);
        segment->scrubbed_position = entry->position;
        segment->scrubbed_ms = entry->scrubbed_ms;
        pthread_mutex_unlock(&log->mutex);
    }
    pthread_mutex_unlock(&log->layout_mutex);
}

/* Times in the future are ignored, or a clock that was once wrong would put off the scrub. */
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
    struct entry entry;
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
        restore(log, &entry);
    }
    return true;
}

int64_t kl_scrub_checkpoint_load(struct kl_log_manager *store)
{
    struct loading loading = { .now_ms = kl_wall_ms() };
    struct kl_log_list logs = kl_log_manager_list(store);
    KL_EACH(log, logs) {
        kl_map_put(&loading.logs, kl_str_bytes((*log)->name), *log);
    }
    for (struct kl_log_dir *dir = store->dirs; dir < store->dirs + store->dir_count; dir++) {
        struct kl_error error;
        const enum kl_status status =
            is_in_use(dir) ? kl_checkpoint_read(path_of(dir).text, take_line, &loading, &error)
                           : KL_NOT_FOUND;
        if (status != KL_OK && status != KL_NOT_FOUND) {
            KL_WARN(STORAGE, "%s; some segments will be verified again", error.message);
        }
    }
    kl_map_fini(&loading.logs);
    kl_log_list_fini(&logs);
    return loading.pass_began_ms;
}

/* A damaged segment gets no entry, so that the next process finds the damage again. */
static size_t add_entries(struct kl_log *log, struct kl_buf *lines)
{
    size_t count = 0;
    pthread_mutex_lock(&log->mutex);
    KL_EACH(item, log->segments) {
        const struct kl_segment *segment = *item;
        if (!segment->is_unsound && (segment->scrubbed_ms > 0 || segment->scrubbed_position > 0)) {
            kl_buf_printf(lines, "%.*s %s %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 "\n",
                          KL_STR_ARG(log->name), kl_uuid_format(log->identity.topic_id).text,
                          segment->base_offset, segment->size, segment->scrubbed_position,
                          segment->scrubbed_ms);
            count++;
        }
    }
    pthread_mutex_unlock(&log->mutex);
    return count;
}

static size_t save_dir(struct kl_log_dir *dir, int64_t pass_began_ms)
{
    struct kl_buf lines = { 0 };
    kl_buf_printf(&lines, "%" PRId64 "\n", pass_began_ms);
    size_t count = 1;
    struct kl_log_list logs = kl_log_manager_list_dir(dir->store, dir);
    KL_EACH(log, logs) {
        count += add_entries(*log, &lines);
    }
    kl_log_list_fini(&logs);

    struct kl_buf text = { 0 };
    kl_checkpoint_format(&text, count, kl_buf_str(&lines));
    const size_t size = text.size;
    struct kl_error error;
    kl_log_dir_report(dir, kl_path_replace(path_of(dir).text, kl_buf_bytes(&text), &error), &error);
    kl_buf_fini(&text);
    kl_buf_fini(&lines);
    return size;
}

size_t kl_scrub_checkpoint_save(struct kl_log_manager *store, int64_t pass_began_ms)
{
    size_t size = 0;
    for (struct kl_log_dir *dir = store->dirs; dir < store->dirs + store->dir_count; dir++) {
        size += is_in_use(dir) ? save_dir(dir, pass_began_ms) : 0;
    }
    return size;
}
