/* Lists, reads, writes and deletes metadata snapshot files. */
#include "metadata_log/snapshot_store.h"

#include <ctype.h>
#include <inttypes.h>
#include <pthread.h>

#include "klamm/base/clock.h"
#include "klamm/base/file.h"
#include "klamm/base/vec.h"
#include "klamm/log/log.h"

/* A name is "<offset>-<epoch>.checkpoint". */
#define OFFSET_DIGITS 20
#define EPOCH_DIGITS 10
#define STEM_SIZE (OFFSET_DIGITS + 1 + EPOCH_DIGITS)

#define LOAD_PIECE_BYTES ((int64_t)KL_MIB)

struct kl_snapshot_store {
    struct kl_log *log;
    const char *dir;

    pthread_mutex_t mutex;
    KL_VEC(struct kl_snapshot_file) files; /* Oldest first. */
};

bool kl_snapshot_file_parse_name(struct kl_str name, struct kl_position *id, struct kl_str *suffix)
{
    int64_t epoch = 0;
    /* Accept only the exact format that Klamm writes, because the path is later rebuilt from the
     * two numbers. */
    if (name.size < STEM_SIZE || name.data[OFFSET_DIGITS] != '-' ||
        !isdigit((unsigned char)name.data[0]) ||
        !isdigit((unsigned char)name.data[OFFSET_DIGITS + 1]) ||
        !kl_str_to_i64((struct kl_str){ name.data, OFFSET_DIGITS }, &id->offset) ||
        !kl_str_to_i64((struct kl_str){ name.data + OFFSET_DIGITS + 1, EPOCH_DIGITS }, &epoch) ||
        epoch > INT32_MAX) {
        return false;
    }
    id->epoch = (int32_t)epoch;
    *suffix = (struct kl_str){ name.data + STEM_SIZE, name.size - STEM_SIZE };
    return true;
}

static enum kl_status load_pieces(const struct kl_file *file, struct kl_loader *loader,
                                  struct kl_error *error)
{
    int64_t file_size = 0;
    struct kl_buf unread = { 0 }; /* Begins with a batch that was incomplete in the last piece. */
    enum kl_status status = kl_file_size(file, &file_size, error);
    for (int64_t at = 0; status == KL_OK && at < file_size; at += LOAD_PIECE_BYTES) {
        const size_t size = (size_t)KL_MIN(LOAD_PIECE_BYTES, file_size - at);
        status = kl_file_read(file, at, kl_buf_extend(&unread, size), size, error);
        struct kl_bytes rest = kl_buf_bytes(&unread);
        status = status == KL_OK ? kl_loader_read_snapshot(loader, &rest, error) : status;
        memmove(unread.data, rest.data, rest.size);
        unread.size = rest.size;
    }
    kl_buf_fini(&unread);
    return status;
}

enum kl_status kl_snapshot_file_load(const char *path, struct kl_position id,
                                     struct kl_loader **loader, struct kl_error *error)
{
    struct kl_file file = { 0 };
    struct kl_loader *loaded = kl_loader_new();
    enum kl_status status = kl_file_open(&file, path, KL_FILE_READ, error);
    status = status == KL_OK ? load_pieces(&file, loaded, error) : status;
    status = status == KL_OK ? kl_loader_end_snapshot(loaded, id, error) : status;
    kl_file_close(&file);
    if (status != KL_OK) {
        kl_loader_free(loaded);
        return status;
    }
    *loader = loaded;
    return KL_OK;
}

static enum kl_status load_directory_entry(struct kl_snapshot_store *store, const char *name,
                                           struct kl_error *error)
{
    struct kl_position id;
    struct kl_str suffix;
    if (!kl_snapshot_file_parse_name(kl_str_from(name), &id, &suffix)) {
        return KL_OK;
    }
    enum kl_status status = KL_OK;
    char *path = kl_format("%s/%s", store->dir, name);
    if (kl_str_is(suffix, ".checkpoint")) {
        struct kl_path_info info;
        status = kl_path_stat(path, &info, error);
        if (status == KL_OK) {
            KL_VEC_PUSH(&store->files,
                        (struct kl_snapshot_file){ id, info.size, info.modified_ms });
        }
    } else if (kl_str_ends_with(suffix, KL_STR(".tmp")) ||
               kl_str_ends_with(suffix, KL_STR(".part")) ||
               kl_str_ends_with(suffix, KL_STR(".deleted"))) {
        status = kl_path_remove(path, error);
    }
    free(path);
    return status;
}

enum kl_status kl_snapshot_store_open(struct kl_log *log, struct kl_snapshot_store **store,
                                      struct kl_error *error)
{
    struct kl_snapshot_store *opened = KL_NEW(struct kl_snapshot_store);
    kl_log_retain(log);
    opened->log = log;
    opened->dir = kl_log_identity(log)->path;
    pthread_mutex_init(&opened->mutex, NULL);

    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing = { 0 };
    enum kl_status status = kl_dir_list(opened->dir, &arena, &listing, error);
    for (size_t i = 0; status == KL_OK && i < listing.count; i++) {
        status = load_directory_entry(opened, listing.items[i].name, error);
    }
    kl_arena_fini(&arena);
    if (status != KL_OK) {
        kl_snapshot_store_free(opened);
        return status;
    }
    *store = opened;
    return KL_OK;
}

void kl_snapshot_store_free(struct kl_snapshot_store *store)
{
    if (!store) {
        return;
    }
    kl_log_release(store->log);
    pthread_mutex_destroy(&store->mutex);
    KL_VEC_FINI(&store->files);
    free(store);
}

bool kl_snapshot_store_newest(struct kl_snapshot_store *store, int64_t end_offset,
                              struct kl_snapshot_file *file)
{
    bool is_found = false;
    pthread_mutex_lock(&store->mutex);
    KL_EACH(candidate, store->files) {
        if (candidate->id.offset < end_offset) {
            *file = *candidate;
            is_found = true;
        }
    }
    pthread_mutex_unlock(&store->mutex);
    return is_found;
}

bool kl_snapshot_store_find(struct kl_snapshot_store *store, struct kl_position id,
                            struct kl_snapshot_file *file)
{
    return id.offset < INT64_MAX && kl_snapshot_store_newest(store, id.offset + 1, file) &&
           kl_position_equal(file->id, id);
}

char *kl_snapshot_store_path(const struct kl_snapshot_store *store, struct kl_position id)
{
    return kl_format("%s/%0*" PRId64 "-%0*d.checkpoint", store->dir, OFFSET_DIGITS, id.offset,
                     EPOCH_DIGITS, id.epoch);
}

enum kl_status kl_snapshot_store_read(const struct kl_snapshot_store *store, struct kl_position id,
                                      int64_t position, size_t size, struct kl_buf *out,
                                      struct kl_error *error)
{
    char *path = kl_snapshot_store_path(store, id);
    struct kl_file file = { 0 };
    enum kl_status status = kl_file_open(&file, path, KL_FILE_READ, error);
    if (status == KL_OK) {
        status = kl_file_read(&file, position, kl_buf_reserve(out, size), size, error);
    }
    if (status == KL_OK) {
        out->size += size;
    }
    kl_file_close(&file);
    free(path);
    return status;
}

/* The caller holds the mutex. */
static void remove_from_list(struct kl_snapshot_store *store, struct kl_position id)
{
    size_t kept = 0;
    KL_EACH(file, store->files) {
        if (!kl_position_equal(file->id, id)) {
            store->files.items[kept++] = *file;
        }
    }
    store->files.count = kept;
}

enum kl_status kl_snapshot_store_report(struct kl_snapshot_store *store, enum kl_status status,
                                        struct kl_error *error)
{
    return kl_log_report(store->log, status, error);
}

enum kl_status kl_snapshot_store_adopt(struct kl_snapshot_store *store, const char *path,
                                       struct kl_position id, int64_t size_bytes,
                                       struct kl_error *error)
{
    char *final = kl_snapshot_store_path(store, id);
    enum kl_status status = kl_path_rename(path, final, error);
    free(final);
    status = status == KL_OK ? kl_dir_sync(store->dir, error) : status;
    if (status != KL_OK) {
        return status;
    }
    const struct kl_snapshot_file file = { id, size_bytes, kl_wall_ms() };
    pthread_mutex_lock(&store->mutex);
    remove_from_list(store, id);
    KL_VEC_PUSH(&store->files, file);
    struct kl_snapshot_file *files = store->files.items;
    for (size_t i = store->files.count - 1; i > 0 && files[i - 1].id.offset > id.offset; i--) {
        files[i] = files[i - 1];
        files[i - 1] = file;
    }
    pthread_mutex_unlock(&store->mutex);
    return KL_OK;
}

static enum kl_status remove_snapshot(struct kl_snapshot_store *store, struct kl_position id,
                                      struct kl_error *error)
{
    pthread_mutex_lock(&store->mutex);
    remove_from_list(store, id);
    pthread_mutex_unlock(&store->mutex);

    char *path = kl_snapshot_store_path(store, id);
    const enum kl_status status = kl_path_remove(path, error);
    free(path);
    return kl_log_report(store->log, status, error);
}

enum kl_status kl_snapshot_store_remove_above(struct kl_snapshot_store *store, int64_t offset,
                                              struct kl_error *error)
{
    enum kl_status status = KL_OK;
    struct kl_snapshot_file file;
    while (status == KL_OK && kl_snapshot_store_newest(store, INT64_MAX, &file) &&
           file.id.offset > offset) {
        status = remove_snapshot(store, file.id, error);
    }
    return status;
}

/* Whether the oldest snapshot should be deleted. If so, *oldest and *next are the ids of that
 * snapshot and the following one. */
static bool find_expired(struct kl_snapshot_store *store, struct kl_snapshot_retention retention,
                         int64_t wall_ms, struct kl_position *oldest, struct kl_position *next)
{
    const int64_t log_start = kl_log_offsets(store->log).start;
    int64_t total_bytes = kl_log_stats(store->log).size_bytes;
    bool is_expired = false;

    pthread_mutex_lock(&store->mutex);
    if (store->files.count > 1) {
        const struct kl_snapshot_file *files = store->files.items;
        KL_EACH(file, store->files) {
            total_bytes += file->size_bytes;
        }
        *oldest = files[0].id;
        *next = files[1].id;
        is_expired =
            oldest->offset < log_start ||
            (retention.retention_bytes >= 0 && total_bytes > retention.retention_bytes) ||
            (retention.retention_ms >= 0 && wall_ms - files[0].written_ms > retention.retention_ms);
    }
    pthread_mutex_unlock(&store->mutex);
    return is_expired;
}

enum kl_status kl_snapshot_store_prune(struct kl_snapshot_store *store,
                                       struct kl_snapshot_retention retention, int64_t wall_ms,
                                       struct kl_error *error)
{
    enum kl_status status = KL_OK;
    struct kl_position oldest;
    struct kl_position next;
    while (status == KL_OK && find_expired(store, retention, wall_ms, &oldest, &next)) {
        status = remove_snapshot(store, oldest, error);
        if (status == KL_OK) {
            const int64_t committed = kl_log_offsets(store->log).high_watermark;
            status = kl_log_delete_before(store->log, KL_MIN(next.offset, committed), error);
        }
    }
    return status;
}
