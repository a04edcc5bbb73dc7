/* Copies a log's files to its future log in another log directory, in repeated passes. */
#include "move/future_log.h"

#include "klamm/base/clock.h"
#include "writeback.h"

#define CHUNK_BYTES (256 * KL_KIB)
#define NS_PER_MS INT64_C(1000000)

/* Modification times are coarse, so a file that was modified this recently could be modified again
 * without its time changing. */
#define MIN_MTIME_AGE_MS 2000

struct copied {
    struct kl_str name;
    int64_t size;
    int64_t modified_ms; /* The source file's, or -1 if that is too recent to rely on. */
    bool is_seen;        /* The current pass has found the source file. */
};

struct pass {
    struct kl_future_log *copy;
    bool is_frozen;
    uint8_t *chunk;
    struct kl_error *error;
};

static enum kl_status throttle(const struct pass *pass, size_t bytes)
{
    struct kl_future_log *copy = pass->copy;
    const struct kl_log *log = copy->log;
    if (pass->is_frozen) {
        return KL_OK;
    }
    /* Sleeps are in whole milliseconds, so up to 2 ms of oversleeping is credited to the next
     * chunk. */
    const int64_t since_ns = KL_MAX(copy->due_ns, kl_monotonic_ns() - 2 * NS_PER_MS);
    for (uint64_t wakeups = 0;;) {
        struct kl_log_manager *manager = kl_log_manager_of(log);
        const double rate = kl_log_manager_share_of_rate(
            manager, KL_TASK_MOVES,
            (double)kl_log_manager_current_config(manager).move_max_bytes_per_second);
        copy->due_ns = since_ns + (int64_t)((double)bytes / rate * 1e9);
        if (!kl_log_manager_sleep(manager, copy->due_ns / NS_PER_MS, &wakeups) ||
            kl_log_is_closed(log) || kl_log_move_target(log) != copy->target) {
            return kl_fail(pass->error, KL_CANCELLED, "the move was cancelled");
        }
        if (kl_log_dir_is_full(copy->target)) {
            return kl_fail(pass->error, KL_NO_SPACE, "the destination is full");
        }
        if (kl_monotonic_ms() >= copy->due_ns / NS_PER_MS) {
            return KL_OK;
        }
    }
}

/* Takes dir offline after an I/O error. Other failures only end the move. */
static enum kl_status report_io_error(const struct pass *pass, struct kl_log_dir *dir,
                                      enum kl_status status)
{
    return status == KL_IO ? kl_log_dir_report(dir, status, pass->error) : status;
}

static enum kl_status copy_range(const struct pass *pass, const struct kl_file *from,
                                 const struct kl_file *to, struct copied *file, int64_t size)
{
    struct kl_log_dir *source = kl_log_dir_of(pass->copy->log);
    struct kl_log_dir *target = pass->copy->target;
    for (int64_t written_back = file->size; file->size < size;) {
        const size_t count = (size_t)KL_MIN(size - file->size, (int64_t)CHUNK_BYTES);
        KL_TRY(report_io_error(pass, source,
                               kl_file_read(from, file->size, pass->chunk, count, pass->error)));
        KL_TRY(report_io_error(pass, target,
                               kl_file_write(to, file->size, pass->chunk, count, pass->error)));
        file->size += (int64_t)count;
        kl_writeback_advance(to, file->size, &written_back);
        kl_log_add_moved_bytes(pass->copy->log, (int64_t)count);
        KL_TRY(throttle(pass, count));
    }
    return report_io_error(pass, target, kl_file_sync(to, pass->error));
}

/* Copies the file from position file->size on. */
static enum kl_status copy_file(const struct pass *pass, const char *original, struct copied *file,
                                const struct kl_path_info *info)
{
    const struct kl_path path = kl_path_of("%s/%s", pass->copy->path.text, file->name.data);
    struct kl_file from;
    struct kl_file to = { 0 };
    enum kl_status status = kl_file_open(&from, original, KL_FILE_READ, pass->error);
    if (status == KL_OK) {
        status = kl_file_open(&to, path.text, file->size > 0 ? KL_FILE_WRITE : KL_FILE_REPLACE,
                              pass->error);
    }
    if (status == KL_OK) {
        status = copy_range(pass, &from, &to, file, info->size);
    }
    kl_file_close(&to);
    kl_file_close(&from);
    return status == KL_OK ? kl_path_set_modified(path.text, info->modified_ms, pass->error)
                           : status;
}

/* For a segment's .log, the size without the bytes of any append that may still be undone. -1 for
 * any other file. */
static int64_t committed_size(const struct pass *pass, const struct copied *file)
{
    struct kl_log *log = pass->copy->log;
    const struct kl_str name = file->name;
    int64_t base_offset;
    struct kl_str suffix;
    if (!kl_name_parse_offset(name, &base_offset, &suffix) || !kl_str_is(suffix, ".log")) {
        return -1;
    }
    return kl_log_segment_size(log, base_offset, pass->is_frozen, file->size);
}

static struct copied *entry_for(struct kl_future_log *copy, struct kl_str name)
{
    struct copied *file = kl_map_get(&copy->files, kl_str_bytes(name));
    if (!file) {
        file = KL_ARENA_NEW(&copy->arena, struct copied);
        *file = (struct copied){ .name = kl_arena_str(&copy->arena, name), .modified_ms = -1 };
        kl_map_put(&copy->files, kl_str_bytes(file->name), file);
    }
    return file;
}

/* Copies the new bytes of a .log, which only grows unless the log is truncated. Copies any other
 * file again from the start if it has changed. */
static enum kl_status update_file(const struct pass *pass, struct kl_str name)
{
    struct kl_log *log = pass->copy->log;
    const struct kl_path original = kl_path_of("%s/%s", kl_log_identity(log)->path, name.data);
    struct copied *file = entry_for(pass->copy, name);
    const int64_t segment_size = committed_size(pass, file);
    struct kl_path_info info;
    KL_TRY(kl_path_stat(original.text, &info, pass->error));
    info.size = segment_size >= 0 ? segment_size : info.size;

    file->is_seen = true;
    pass->copy->segment_bytes += KL_MAX(segment_size, 0);
    if (file->size == info.size && file->modified_ms == info.modified_ms) {
        return KL_OK;
    }
    if (segment_size < file->size) {
        kl_log_add_moved_bytes(log, -file->size);
        file->size = 0;
    }
    const bool is_mtime_reliable = info.modified_ms < kl_wall_ms() - MIN_MTIME_AGE_MS;
    file->modified_ms = -1;
    KL_TRY(copy_file(pass, original.text, file, &info));
    file->modified_ms = is_mtime_reliable ? info.modified_ms : -1;
    return KL_OK;
}

static enum kl_status delete_copies_of_removed_files(const struct pass *pass)
{
    struct kl_future_log *copy = pass->copy;
    KL_MAP_EACH(struct copied, file, &copy->files) {
        if (!file->is_seen) {
            KL_TRY(kl_path_remove(kl_path_of("%s/%s", copy->path.text, file->name.data).text,
                                  pass->error));
            kl_log_add_moved_bytes(copy->log, -file->size);
            kl_map_remove(&copy->files, kl_str_bytes(file->name));
        }
        file->is_seen = false;
    }
    return KL_OK;
}

static enum kl_status run_pass(const struct pass *pass, struct kl_arena *arena)
{
    struct kl_future_log *copy = pass->copy;
    struct kl_log *log = copy->log;
    /* Bytes that were copied before or during a truncation may be stale, so the copy starts
     * again. */
    const uint64_t truncation_count = kl_log_truncation_count(log, pass->is_frozen);
    if (truncation_count != copy->truncation_count) {
        if (pass->is_frozen) {
            return KL_AGAIN;
        }
        copy->truncation_count = truncation_count;
        KL_TRY(delete_copies_of_removed_files(pass));
    }
    struct kl_dir_listing listing;
    KL_TRY(kl_dir_list(kl_log_identity(log)->path, arena, &listing, pass->error));
    KL_EACH(entry, listing) {
        const struct kl_str name = kl_str_from(entry->name);
        if (entry->is_directory || kl_str_is(name, KL_MOVE_COMPLETE_FILE) ||
            kl_str_ends_with(name, KL_STR(".deleted"))) {
            continue;
        }
        /* While the log is in service, a file may be deleted or shortened during the copy. A later
         * pass handles that. */
        const enum kl_status status = update_file(pass, name);
        if (pass->is_frozen || (status != KL_NOT_FOUND && status != KL_CORRUPT)) {
            KL_TRY(status);
        }
    }
    KL_TRY(delete_copies_of_removed_files(pass));
    return report_io_error(pass, copy->target, kl_dir_sync(copy->path.text, pass->error));
}

enum kl_status kl_future_log_copy(struct kl_future_log *copy, bool is_frozen,
                                  struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    const struct pass pass = { copy, is_frozen, kl_arena_alloc(&arena, CHUNK_BYTES), error };
    copy->segment_bytes = 0;
    const enum kl_status status = run_pass(&pass, &arena);
    kl_arena_fini(&arena);
    return status;
}

void kl_future_log_fini(struct kl_future_log *copy)
{
    kl_map_fini(&copy->files);
    kl_arena_fini(&copy->arena);
}
