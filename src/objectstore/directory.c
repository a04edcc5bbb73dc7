/* The file back end, which keeps each object in the file that its key names below a root directory,
 * as Aiven's does. The root is never created, because a missing one may be an unmounted disk. */
#include <errno.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend.h"
#include "klamm/base/executor.h"

/* An object has this after its name until it is complete and synced. */
#define UNFINISHED ".unfinished"

#define READ_THREADS 16
#define WRITE_THREADS 8
#define COPY_STEP_BYTES (8 * KL_MIB)
#define MAX_CREATE_ATTEMPTS 8

struct directory {
    struct kl_object_backend backend;
    char *root;
    /* Separate, so that long uploads do not delay consumers. */
    struct kl_executor *readers;
    struct kl_executor *writers;
};

struct file_job {
    struct kl_job job;
    const char *root;
    struct kl_object_call *call;
    struct kl_object_op *op;
    struct kl_arena arena;
    const char *path;
};

/* The directory that holds path, or NULL if path is the root. */
static const char *parent_of(struct file_job *job, const char *path)
{
    if (strlen(path) <= strlen(job->root)) {
        return NULL;
    }
    return kl_arena_str(&job->arena, (struct kl_str){ path, (size_t)(strrchr(path, '/') - path) })
        .data;
}

static const char *unfinished_path(struct file_job *job)
{
    return kl_arena_format(&job->arena, "%s" UNFINISHED, job->path).data;
}

static enum kl_status create_parents(struct file_job *job, struct kl_error *error)
{
    const char *slash = job->path + strlen(job->root);
    while ((slash = strchr(slash + 1, '/'))) {
        const struct kl_str parent = { job->path, (size_t)(slash - job->path) };
        if (mkdir(kl_arena_str(&job->arena, parent).data, 0777) != 0 && errno != EEXIST) {
            return kl_fail_errno(error, errno, "cannot create %.*s", KL_STR_ARG(parent));
        }
    }
    return KL_OK;
}

/* Tries several times, because a delete on any broker removes a directory that it finds empty. */
static enum kl_status create_file(struct file_job *job, struct kl_file *file,
                                  struct kl_error *error)
{
    enum kl_status status = KL_NOT_FOUND;
    for (int attempt = 0; status == KL_NOT_FOUND && attempt < MAX_CREATE_ATTEMPTS; attempt++) {
        status = create_parents(job, error);
        if (status == KL_OK) {
            status = kl_file_open(file, unfinished_path(job), KL_FILE_REPLACE, error);
        }
    }
    return status;
}

static enum kl_status copy_range(struct file_job *job, const struct kl_file *file,
                                 struct kl_error *error)
{
    const struct kl_object_source *source = &job->op->source;
    const off_t end = source->position + source->size;
    for (off_t at = source->position; at < end;) {
        if (job->call->is_cancelled) {
            return KL_CANCELLED;
        }
        const size_t step = KL_MIN((size_t)(end - at), COPY_STEP_BYTES);
        const ssize_t count = sendfile(file->fd, source->file->fd, &at, step);
        if (count == 0) {
            return kl_fail(error, KL_CORRUPT, "%s ends too soon", source->file->path);
        }
        if (count < 0 && errno != EINTR) {
            return kl_fail_errno(error, errno, "cannot copy %s", source->file->path);
        }
    }
    job->op->stored_bytes = source->size;
    return KL_OK;
}

static enum kl_status write_contents(struct file_job *job, const struct kl_file *file,
                                     struct kl_error *error)
{
    struct kl_object_op *op = job->op;
    const struct kl_object_source *source = &op->source;
    if (!source->produce && source->file) {
        return copy_range(job, file, error);
    }
    if (!source->produce) {
        op->stored_bytes = (int64_t)source->bytes.size;
        return kl_file_write(file, 0, source->bytes.data, source->bytes.size, error);
    }
    enum kl_status status = KL_OK;
    struct kl_buf piece = { 0 };
    op->stored_bytes = 0;
    for (bool is_last = false; status == KL_OK && !is_last; piece.size = 0) {
        status = job->call->is_cancelled ? KL_CANCELLED
                                         : source->produce(source->arg, &piece, &is_last, error);
        if (status == KL_OK) {
            status = kl_file_write(file, op->stored_bytes, piece.data, piece.size, error);
            op->stored_bytes += (int64_t)piece.size;
        }
    }
    kl_buf_fini(&piece);
    return status;
}

static enum kl_status put(struct file_job *job, struct kl_error *error)
{
    struct kl_file file;
    enum kl_status status = create_file(job, &file, error);
    if (status != KL_OK) {
        return status;
    }
    status = write_contents(job, &file, error);
    if (status == KL_OK) {
        status = kl_file_sync(&file, error);
    }
    if (status == KL_OK) {
        status = kl_path_rename(file.path, job->path, error);
    }
    if (status != KL_OK) {
        unlink(file.path);
    }
    kl_file_close(&file);
    /* Any of the parents may be new, even if another put created it. */
    for (const char *path = job->path; status == KL_OK && (path = parent_of(job, path));) {
        status = kl_dir_sync(path, error);
    }
    return status;
}

static enum kl_status get(struct file_job *job, struct kl_error *error)
{
    const struct kl_object_range *range = &job->op->range;
    struct kl_file file;
    enum kl_status status = kl_file_open(&file, job->path, KL_FILE_READ, error);
    int64_t size = (int64_t)range->size;
    if (status == KL_OK && range->is_whole_object) {
        status = kl_file_size(&file, &size, error);
        if (status == KL_OK && (size_t)size > range->size) {
            status = kl_fail(error, KL_LIMIT, "it is larger than %zu bytes", range->size);
        }
    }
    if (status == KL_OK) {
        void *into = range->into ? range->into : kl_buf_extend(&job->op->data, (size_t)size);
        status = kl_file_read(&file, range->position, into, (size_t)size, error);
    }
    kl_file_close(&file);
    return status;
}

static enum kl_status remove_object(struct file_job *job, struct kl_error *error)
{
    enum kl_status status = kl_path_remove(unfinished_path(job), error);
    if (status == KL_OK) {
        status = kl_path_remove(job->path, error);
    }
    /* Removes the parents that are now empty, and syncs the first one that is not. */
    for (const char *path = job->path; status == KL_OK && (path = parent_of(job, path));) {
        if (!parent_of(job, path) || (rmdir(path) != 0 && errno != ENOENT)) {
            status = kl_dir_sync(path, error);
            if (status != KL_NOT_FOUND || !parent_of(job, path)) {
                break;
            }
            status = KL_OK;
        }
    }
    return status;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct kl_dir_entry *)a)->name, ((const struct kl_dir_entry *)b)->name);
}

static enum kl_status list_file(struct file_job *job, const char *key, struct kl_error *error)
{
    struct kl_object_op *op = job->op;
    if (!kl_str_starts_with(kl_str_from(key), kl_str_from(op->key)) ||
        kl_str_ends_with(kl_str_from(key), KL_STR(UNFINISHED)) ||
        (op->page_token && strcmp(key, op->page_token) <= 0)) {
        return KL_OK;
    }
    struct kl_path_info info;
    const enum kl_status status =
        kl_path_stat(kl_arena_format(&job->arena, "%s/%s", job->root, key).data, &info, error);
    if (status == KL_OK) {
        const char *kept = kl_arena_str(&op->arena, kl_str_from(key)).data;
        KL_VEC_PUSH(&op->objects, (struct kl_object_info){ kept, info.size });
        op->next_page_token = op->objects.count == KL_OBJECTSTORE_PAGE_SIZE ? kept : NULL;
    }
    return status == KL_NOT_FOUND ? KL_OK : status;
}

/* Whether a folder, named with its final slash, can hold a key of this page. The root of a file
 * system has lost+found, which only the superuser may list. */
static bool is_worth_listing(const struct kl_object_op *op, const char *folder)
{
    const size_t size = strlen(folder);
    return strcmp(folder, "lost+found/") != 0 &&
           strncmp(folder, op->key, KL_MIN(size, strlen(op->key))) == 0 &&
           (!op->page_token || strncmp(folder, op->page_token, size) >= 0);
}

/* The page token is the last key of the previous page. PATH_MAX bounds the recursion. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static enum kl_status list_folder(struct file_job *job, const char *folder, struct kl_error *error)
{
    struct kl_arena scratch = { 0 };
    struct kl_dir_listing listing = { 0 };
    const char *path = kl_arena_format(&scratch, "%s/%s", job->root, folder).data;
    enum kl_status status = kl_dir_list(path, &scratch, &listing, error);
    if (status == KL_OK && listing.count > 0) {
        KL_EACH(entry, listing) {
            const char *slash = entry->is_directory ? "/" : "";
            entry->name = kl_arena_format(&scratch, "%s%s%s", folder, entry->name, slash).data;
        }
        qsort(listing.items, listing.count, sizeof(*listing.items), compare_entries);
    }
    for (size_t i = 0; status == KL_OK && i < listing.count && !job->op->next_page_token; i++) {
        const struct kl_dir_entry *entry = &listing.items[i];
        if (!entry->is_directory) {
            status = list_file(job, entry->name, error);
        } else if (is_worth_listing(job->op, entry->name)) {
            status = list_folder(job, entry->name, error);
            status = status == KL_NOT_FOUND ? KL_OK : status;
        }
    }
    kl_arena_fini(&scratch);
    return status;
}

static enum kl_status check_key(const char *key, struct kl_error *error)
{
    struct kl_str rest = kl_str_from(key);
    bool stays_inside = *key != '/';
    for (struct kl_str name; kl_str_split(&rest, '/', &name);) {
        stays_inside &= !kl_str_is(name, "..");
    }
    return stays_inside ? KL_OK
                        : kl_fail(error, KL_INVALID, "the key leaves the store's directory");
}

static enum kl_status perform(struct file_job *job, struct kl_error *error)
{
    switch (job->op->verb) {
    case KL_OBJECT_PUT:
        return put(job, error);
    case KL_OBJECT_GET:
        return get(job, error);
    case KL_OBJECT_DELETE:
        return remove_object(job, error);
    default:
        return list_folder(job, "", error);
    }
}

static void work(struct kl_job *base)
{
    struct file_job *job = KL_CONTAINER_OF(base, struct file_job, job);
    struct kl_error *error = &job->op->error;
    job->path = kl_arena_format(&job->arena, "%s/%s", job->root, job->op->key).data;
    enum kl_status status = job->call->is_cancelled ? KL_CANCELLED : check_key(job->op->key, error);
    if (status == KL_OK) {
        status = perform(job, error);
    }
    struct kl_path_info root = { 0 };
    if (status != KL_OK && status != KL_CANCELLED) {
        const enum kl_status found = kl_path_stat(job->root, &root, NULL);
        if (found == KL_NOT_FOUND || (found == KL_OK && !root.is_directory)) {
            status = kl_fail(error, KL_INVALID, "there is no directory %s; create it or mount it",
                             job->root);
        }
    }
    kl_object_call_finish(job->call, status);
    kl_arena_fini(&job->arena);
    free(job);
}

static void start(struct kl_object_backend *backend, struct kl_object_call *call)
{
    const struct directory *directory = KL_CONTAINER_OF(backend, struct directory, backend);
    struct file_job *job = KL_NEW(struct file_job);
    *job = (struct file_job){
        .job.work = work,
        .root = directory->root,
        .call = call,
        .op = call->op,
    };
    const bool reads = call->op->verb == KL_OBJECT_GET || call->op->verb == KL_OBJECT_LIST;
    kl_executor_submit(reads ? directory->readers : directory->writers, &job->job, NULL);
}

static void close_backend(struct kl_object_backend *backend)
{
    struct directory *directory = KL_CONTAINER_OF(backend, struct directory, backend);
    kl_executor_free(directory->readers);
    kl_executor_free(directory->writers);
    free(directory->root);
    free(directory);
}

struct kl_object_backend *kl_directory_backend_new(const char *root)
{
    struct directory *directory = KL_NEW(struct directory);
    *directory = (struct directory){
        .backend = { .start = start, .close = close_backend },
        .root = kl_strdup(root),
        .readers = kl_executor_new("store-reads", READ_THREADS),
        .writers = kl_executor_new("store-writes", WRITE_THREADS),
    };
    return &directory->backend;
}
