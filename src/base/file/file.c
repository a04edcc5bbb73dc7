/* Operations on open files: reading, writing, syncing, locking and page cache checks. */
#include "klamm/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "file/internal.h"
#include "klamm/base/executor.h"

/* cachestat(2) was added in Linux 6.5, and has this number on every supported architecture. */
#define SYSCALL_CACHESTAT 451

typedef int fault_hook_fn(void *arg, enum kl_file_step step, const char *path);

static _Atomic(fault_hook_fn *) fault_hook;
static _Atomic(void *) fault_hook_arg;

void kl_file_set_fault_hook(int (*hook)(void *, enum kl_file_step, const char *), void *arg)
{
    /* A thread that has read the old hook may still call it, so removing one keeps its argument. */
    if (hook) {
        fault_hook_arg = arg;
    }
    fault_hook = hook;
}

bool kl_file_step_fails(enum kl_file_step step, const char *path)
{
    kl_executor_note_progress();
    fault_hook_fn *const hook = fault_hook;
    const int errnum = KL_UNLIKELY(hook) ? hook(fault_hook_arg, step, path) : 0;
    if (errnum != 0) {
        errno = errnum;
    }
    return errnum != 0;
}

int kl_file_open_descriptor(const char *path, int flags)
{
    if (kl_file_step_fails(KL_STEP_OPEN, path)) {
        return -1;
    }
    /* Without O_NOATIME, the first read after a write updates the inode, and startup would do
     * that for every file of every partition. Only a file's owner may use the flag, so retry
     * without it on EPERM. */
    const int fd = open(path, flags | O_CLOEXEC | O_NOATIME, 0666);
    return fd < 0 && errno == EPERM ? open(path, flags | O_CLOEXEC, 0666) : fd;
}

enum kl_status kl_file_open(struct kl_file *file, const char *path, enum kl_file_mode mode,
                            struct kl_error *error)
{
    static const int flags[] = {
        [KL_FILE_READ] = O_RDONLY,
        [KL_FILE_WRITE] = O_RDWR,
        [KL_FILE_CREATE] = O_RDWR | O_CREAT,
        [KL_FILE_REPLACE] = O_RDWR | O_CREAT | O_TRUNC,
    };
    *file = (struct kl_file){ .fd = kl_file_open_descriptor(path, flags[mode]) };
    if (file->fd < 0) {
        return kl_fail_errno(error, errno, "cannot open %s", path);
    }
    file->path = kl_strdup(path);
    return KL_OK;
}

void kl_file_close(struct kl_file *file)
{
    if (file->path) {
        close(file->fd);
        free(file->path);
    }
    *file = (struct kl_file){ .fd = -1 };
}

static enum kl_status read_exactly(const struct kl_file *file, int64_t position, void *data,
                                   size_t size, int flags, struct kl_error *error)
{
    if (kl_file_step_fails(KL_STEP_READ, file->path)) {
        return kl_fail_errno(error, errno, "cannot read %s", file->path);
    }
    for (size_t done = 0; done < size;) {
        const struct iovec rest = { (char *)data + done, size - done };
        const ssize_t count = preadv2(file->fd, &rest, 1, position + (int64_t)done, flags);
        if (count > 0) {
            done += (size_t)count;
        } else if (count == 0) {
            return kl_fail(error, KL_CORRUPT, "%s ends before position %" PRId64, file->path,
                           position + (int64_t)size);
        } else if (errno == EOPNOTSUPP && flags != 0) {
            return KL_UNSUPPORTED;
        } else if (errno != EINTR) {
            return kl_fail_errno(error, errno, "cannot read %s", file->path);
        }
    }
    return KL_OK;
}

enum kl_status kl_file_read(const struct kl_file *file, int64_t position, void *data, size_t size,
                            struct kl_error *error)
{
    return read_exactly(file, position, data, size, 0, error);
}

enum kl_status kl_file_read_nowait(const struct kl_file *file, int64_t position, void *data,
                                   size_t size, struct kl_error *error)
{
    return read_exactly(file, position, data, size, RWF_NOWAIT, error);
}

enum kl_status kl_file_read_cached(const struct kl_file *file, int64_t position, void *data,
                                   size_t size, struct kl_error *error)
{
    const enum kl_status status = kl_file_read_nowait(file, position, data, size, error);
    if (status != KL_UNSUPPORTED) {
        return status;
    }
    return kl_file_is_cached(file, position, size) ? kl_file_read(file, position, data, size, error)
                                                   : KL_AGAIN;
}

static bool is_resident(int fd, int64_t first_page, size_t page_count, size_t page_bytes)
{
    const size_t size = page_count * page_bytes;
    char *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, first_page * (int64_t)page_bytes);
    if (mapping == MAP_FAILED) {
        return false;
    }
    bool resident = true;
    unsigned char pages[512];
    for (size_t done = 0; resident && done < page_count; done += sizeof(pages)) {
        const size_t count = KL_MIN(page_count - done, sizeof(pages));
        resident = mincore(mapping + done * page_bytes, count * page_bytes, pages) == 0;
        for (size_t i = 0; resident && i < count; i++) {
            resident = pages[i] & 1;
        }
    }
    munmap(mapping, size);
    return resident;
}

bool kl_file_is_cached(const struct kl_file *file, int64_t position, size_t size)
{
    static atomic_bool lacks_cachestat;
    if (size == 0) {
        return true;
    }
    const int64_t page_bytes = getpagesize();
    const int64_t first_page = position / page_bytes;
    const int64_t page_count = (position + (int64_t)size - 1) / page_bytes - first_page + 1;

    if (!atomic_load_explicit(&lacks_cachestat, memory_order_relaxed)) {
        const struct {
            uint64_t offset, length;
        } range = { (uint64_t)position, size };
        struct {
            uint64_t cached, dirty, writeback, evicted, recently_evicted;
        } pages = { 0 };
        const bool answered = syscall(SYSCALL_CACHESTAT, file->fd, &range, &pages, 0) == 0;
        if (answered && pages.cached > 0) {
            return pages.cached >= (uint64_t)page_count;
        }
        /* On overlayfs, cachestat reports zero pages even for a cached file, so a zero is
         * checked again with mincore below. */
        if (!answered && errno == ENOSYS) {
            atomic_store_explicit(&lacks_cachestat, true, memory_order_relaxed);
        }
    }
    return is_resident(file->fd, first_page, (size_t)page_count, (size_t)page_bytes);
}

enum kl_status kl_file_prefetch(const struct kl_file *file, int64_t position, size_t size,
                                struct kl_error *error)
{
    if (kl_file_step_fails(KL_STEP_READ, file->path)) {
        return kl_fail_errno(error, errno, "cannot read %s", file->path);
    }
    /* Sending to /dev/null waits for the pages and reports errors, as a read does, but copies
     * nothing. It also uses the kernel's readahead, which fills the cache with large folios where
     * POSIX_FADV_WILLNEED uses single pages. */
    const int sink = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (sink < 0) {
        return kl_fail(error, KL_LIMIT, "cannot read %s: cannot open /dev/null: %m", file->path);
    }
    enum kl_status status = KL_OK;
    const off_t end = position + (off_t)size;
    for (off_t at = position; status == KL_OK && at < end;) {
        const ssize_t count = sendfile(sink, file->fd, &at, (size_t)(end - at));
        if (count == 0) {
            status = kl_fail(error, KL_CORRUPT, "%s ends before position %" PRId64, file->path,
                             (int64_t)end);
        } else if (count < 0 && errno != EINTR) {
            status = kl_fail_errno(error, errno, "cannot read %s", file->path);
        }
    }
    close(sink);
    return status;
}

enum kl_status kl_file_write(const struct kl_file *file, int64_t position, const void *data,
                             size_t size, struct kl_error *error)
{
    if (kl_file_step_fails(KL_STEP_WRITE, file->path)) {
        return kl_fail_errno(error, errno, "cannot write %s", file->path);
    }
    for (size_t done = 0; done < size;) {
        const ssize_t count =
            pwrite(file->fd, (const char *)data + done, size - done, position + (int64_t)done);
        if (count >= 0) {
            done += (size_t)count;
        } else if (errno != EINTR) {
            return kl_fail_errno(error, errno, "cannot write %s", file->path);
        }
    }
    return KL_OK;
}

enum kl_status kl_file_sync(const struct kl_file *file, struct kl_error *error)
{
    if (kl_file_step_fails(KL_STEP_SYNC, file->path) || fdatasync(file->fd) != 0) {
        const int errnum = errno;
        /* Linux marks pages as clean even if writing them failed. Drop them from the cache.
         * Otherwise recovery after a restart would read them as valid, and its sync would
         * succeed without writing them to disk. */
        (void)posix_fadvise(file->fd, 0, 0, POSIX_FADV_DONTNEED);
        return kl_fail_errno(error, errnum, "cannot sync %s", file->path);
    }
    return KL_OK;
}

enum kl_status kl_file_truncate(const struct kl_file *file, int64_t size, struct kl_error *error)
{
    if (kl_file_step_fails(KL_STEP_TRUNCATE, file->path) || ftruncate(file->fd, size) != 0) {
        return kl_fail_errno(error, errno, "cannot truncate %s", file->path);
    }
    return KL_OK;
}

enum kl_status kl_file_size(const struct kl_file *file, int64_t *size, struct kl_error *error)
{
    struct stat info;
    if (fstat(file->fd, &info) != 0) {
        return kl_fail_errno(error, errno, "cannot examine %s", file->path);
    }
    *size = info.st_size;
    return KL_OK;
}

enum kl_status kl_file_lock(const struct kl_file *file, struct kl_error *error)
{
    /* An open file description lock conflicts with the process-wide lock that Java takes, and
     * also with a second lock from this process. */
    struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET };
    if (fcntl(file->fd, F_OFD_SETLK, &lock) == 0) {
        return KL_OK;
    }
    if (errno == EAGAIN || errno == EACCES) {
        return kl_fail(error, KL_BUSY, "%s is locked by another process", file->path);
    }
    return kl_fail_errno(error, errno, "cannot lock %s", file->path);
}
