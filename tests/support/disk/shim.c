/* An LD_PRELOAD library that tests load into a broker. It intercepts the C library's file calls,
 * and so sees libraft's I/O as well as Klamm's.
 *
 * Every change under $DISK_ROOT is recorded in $DISK_JOURNAL, from which journal.py computes what a
 * power cut may leave. A record is the line "<step> <inode> <number> <size>", followed by <size>
 * bytes. Syncs are only recorded, not carried out.
 *
 * $DISK_RULES is read before each step (file operation). Its lines are "<step> <effect> <number>
 * <path pattern>", with these effects:
 *
 *   fail N   The step fails with errno N.
 *   once N   The step fails with errno N, and then all rules are removed.
 *   hold 0   The step blocks until the rules are removed.
 *   die N    With probability 1/N, the process is killed before the step. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Declares shim_<name>, which takes the place of the C library's <name>. */
#define SHIM(type, name, ...)                     \
    type shim_##name(__VA_ARGS__) __asm__(#name); \
    type shim_##name(__VA_ARGS__)
#define REAL(name) ((__typeof__(&shim_##name))dlsym(RTLD_NEXT, #name))

int shim_open64(const char *path, int flags, ...) __asm__("open64");
int shim_unlink(const char *path) __asm__("unlink");

struct path {
    char text[PATH_MAX];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static const char *root;
static const char *rules_path;
static int journal = -1;

__attribute__((constructor)) static void set_up(void)
{
    journal = REAL(open64)(getenv("DISK_JOURNAL"), O_WRONLY | O_APPEND | O_CLOEXEC);
    rules_path = getenv("DISK_RULES");
    root = getenv("DISK_ROOT");
}

static bool is_watched(const char *path)
{
    return root && strncmp(path, root, strlen(root)) == 0;
}

static struct path path_of(int fd)
{
    char link[32];
    struct path path;
    (void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    const ssize_t size = readlink(link, path.text, sizeof(path.text) - 1);
    path.text[size < 0 ? 0 : size] = '\0';
    return path;
}

static ino_t inode_of(int fd)
{
    struct stat info;
    return fstat(fd, &info) == 0 ? info.st_ino : 0;
}

static ino_t inode_at(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 ? info.st_ino : 0;
}

/* Applies a rule's effect. Returns the errno that the step must fail with, or 0. */
static int apply_effect(const char *effect, int number)
{
    unsigned draw;
    if (strcmp(effect, "hold") == 0) {
        while (access(rules_path, F_OK) == 0) {
            usleep(1000);
        }
    } else if (strcmp(effect, "die") != 0) {
        return strcmp(effect, "fail") == 0 || REAL(unlink)(rules_path) == 0 ? number : 0;
    } else if (getrandom(&draw, sizeof(draw), 0) > 0 && draw % (unsigned)number == 0) {
        pthread_mutex_lock(&mutex);
        kill(getpid(), SIGKILL);
    }
    return 0;
}

/* True, with errno set, if a rule fails the step. */
static bool is_failed_by_rule(const char *step, const char *path)
{
    FILE *rules = is_watched(path) ? fopen(rules_path, "re") : NULL;
    if (!rules) {
        return false;
    }
    char steps[16];
    char effect[16];
    char number[16];
    char pattern[1024];
    int errnum = 0;
    while (!errnum && fscanf(rules, "%15s %15s %15s %1023s", steps, effect, number, pattern) == 4) {
        if (fnmatch(steps, step, 0) == 0 && fnmatch(pattern, path, 0) == 0) {
            errnum = apply_effect(effect, (int)strtol(number, NULL, 10));
        }
    }
    (void)fclose(rules);
    errno = errnum;
    return errnum != 0;
}

/* begin() and end() enclose a change and its journal record. A test takes the same file lock before
 * it kills the process, so a change is never left unrecorded. */
static void begin(void)
{
    pthread_mutex_lock(&mutex);
    flock(journal, LOCK_EX);
}

static long end(long result)
{
    const int errnum = errno;
    flock(journal, LOCK_UN);
    pthread_mutex_unlock(&mutex);
    errno = errnum;
    return result;
}

static void record(const char *step, ino_t inode, long long number, const void *data, size_t size)
{
    char line[96];
    const int line_size = snprintf(line, sizeof(line), "%s %llu %lld %zu\n", step,
                                   (unsigned long long)inode, number, size);
    const struct iovec parts[] = { { line, (size_t)line_size }, { (void *)data, size } };
    if (writev(journal, parts, 2) != line_size + (ssize_t)size) {
        abort();
    }
}

static void record_name(const char *step, ino_t inode, const char *path)
{
    record(step, inode, 0, path, strlen(path));
}

static void record_names(const char *step, const char *first, const char *second)
{
    char both[2 * PATH_MAX];
    (void)snprintf(both, sizeof(both), "%s\n%s", first, second);
    record_name(step, 0, both);
}

int shim_open64(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    const bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = flags & O_CREAT || is_nameless ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    if (!is_watched(path)) {
        return REAL(open64)(path, flags, mode);
    }
    const bool creates = is_nameless || (flags & O_CREAT && inode_at(path) == 0);
    if (is_failed_by_rule(creates ? "create" : "open", path)) {
        return -1;
    }
    begin();
    const bool is_new = is_nameless || inode_at(path) == 0;
    const int fd = REAL(open64)(path, flags, mode);
    if (fd >= 0 && is_new) {
        record_name("create", inode_of(fd), is_nameless ? "" : path);
    } else if (fd >= 0 && flags & O_TRUNC) {
        record("resize", inode_of(fd), 0, "", 0);
    }
    return (int)end(fd);
}

SHIM(int, mkdir, const char *path, mode_t mode)
{
    if (is_failed_by_rule("create", path)) {
        return -1;
    }
    begin();
    const int result = REAL(mkdir)(path, mode);
    if (result == 0 && is_watched(path)) {
        record_name("mkdir", inode_at(path), path);
    }
    return (int)end(result);
}

SHIM(int, linkat, int from_dir, const char *from, int to_dir, const char *to, int flags)
{
    if (is_failed_by_rule("create", to)) {
        return -1;
    }
    begin();
    const int result = REAL(linkat)(from_dir, from, to_dir, to, flags);
    if (result == 0 && is_watched(to)) {
        record_name("link", inode_at(to), to);
    }
    return (int)end(result);
}

SHIM(int, rename, const char *from, const char *to)
{
    if (is_failed_by_rule("rename", from)) {
        return -1;
    }
    begin();
    const int result = REAL(rename)(from, to);
    if (result == 0 && is_watched(from)) {
        record_names("rename", from, to);
    }
    return (int)end(result);
}

/* Klamm calls this only with RENAME_EXCHANGE. */
SHIM(int, renameat2, int a_dir, const char *a, int b_dir, const char *b, unsigned flags)
{
    if (is_failed_by_rule("rename", a)) {
        return -1;
    }
    begin();
    const int result = REAL(renameat2)(a_dir, a, b_dir, b, flags);
    if (result == 0 && is_watched(a)) {
        record_names("exchange", a, b);
    }
    return (int)end(result);
}

static int remove_with(int (*real)(const char *), const char *path)
{
    if (is_failed_by_rule("remove", path)) {
        return -1;
    }
    begin();
    const int result = real(path);
    if (result == 0 && is_watched(path)) {
        record_name("remove", 0, path);
    }
    return (int)end(result);
}

int shim_unlink(const char *path)
{
    return remove_with(REAL(unlink), path);
}

SHIM(int, rmdir, const char *path)
{
    return remove_with(REAL(rmdir), path);
}

SHIM(ssize_t, preadv64v2, int fd, const struct iovec *parts, int count, off64_t position, int flags)
{
    return is_failed_by_rule("read", path_of(fd).text)
               ? -1
               : REAL(preadv64v2)(fd, parts, count, position, flags);
}

static ssize_t write_at(int fd, const void *data, size_t size, off64_t position)
{
    begin();
    const ssize_t count = pwritev2(fd, &(struct iovec){ (void *)data, size }, 1, position, 0);
    if (count > 0 && is_watched(path_of(fd).text)) {
        record("write", inode_of(fd), position, data, (size_t)count);
    }
    return end(count);
}

SHIM(ssize_t, pwrite64, int fd, const void *data, size_t size, off64_t position)
{
    return is_failed_by_rule("write", path_of(fd).text) ? -1 : write_at(fd, data, size, position);
}

/* Writes only the first buffer. libuv retries the rest after a short write. */
SHIM(ssize_t, pwritev64, int fd, const struct iovec *parts, int count, off64_t position)
{
    (void)count;
    return shim_pwrite64(fd, parts[0].iov_base, parts[0].iov_len, position);
}

static int end_resize(int fd, int result)
{
    struct stat info;
    if (result == 0 && is_watched(path_of(fd).text) && fstat(fd, &info) == 0) {
        record("resize", info.st_ino, info.st_size, "", 0);
    }
    return (int)end(result);
}

SHIM(int, ftruncate64, int fd, off64_t size)
{
    if (is_failed_by_rule("resize", path_of(fd).text)) {
        return -1;
    }
    begin();
    return end_resize(fd, REAL(ftruncate64)(fd, size));
}

SHIM(int, fallocate64, int fd, int mode, off64_t position, off64_t size)
{
    if (is_failed_by_rule("resize", path_of(fd).text)) {
        return -1;
    }
    begin();
    return end_resize(fd, REAL(fallocate64)(fd, mode, position, size));
}

SHIM(int, posix_fallocate, int fd, long position, long size)
{
    return shim_fallocate64(fd, 0, position, size) == 0 ? 0 : errno;
}

static off64_t journal_size(void)
{
    begin();
    return end(lseek(journal, 0, SEEK_END));
}

static int record_sync(const char *step, int fd, off64_t covered)
{
    begin();
    record(step, inode_of(fd), covered, "", 0);
    return (int)end(0);
}

/* A sync covers the changes made before it began, and takes effect only when it returns. The sleep
 * exposes code that does not wait for the sync to finish. */
static int sync_as(const char *step, int fd)
{
    const off64_t covered = journal_size();
    usleep(200);
    return is_failed_by_rule("sync", path_of(fd).text) ? -1 : record_sync(step, fd, covered);
}

SHIM(int, fsync, int fd)
{
    return sync_as("sync", fd);
}

SHIM(int, fdatasync, int fd)
{
    return sync_as("sync", fd);
}

SHIM(int, syncfs, int fd)
{
    return sync_as("syncfs", fd);
}

/* libraft appends through Linux AIO, one buffer at a time, with RWF_DSYNC. The shim also performs
 * the write synchronously, so that the data is in the file by the time it is recorded. */
static void submit_write(const struct iocb *request)
{
    const int fd = (int)request->aio_fildes;
    const struct iovec *part = (const struct iovec *)request->aio_buf;
    if (request->aio_lio_opcode == IOCB_CMD_PWRITEV &&
        shim_pwrite64(fd, part->iov_base, part->iov_len, request->aio_offset) > 0 &&
        request->aio_rw_flags & RWF_DSYNC) {
        sync_as("sync", fd);
    }
}

static void complete_write(struct io_event *event)
{
    const struct iocb *request = (const struct iocb *)event->obj;
    if (is_failed_by_rule("write", path_of((int)request->aio_fildes).text)) {
        event->res = -errno;
    }
}

SHIM(long, syscall, long number, long a, long b, long c, long d, long e, long f)
{
    if (number == SYS_pwritev) {
        return shim_pwritev64((int)a, (const struct iovec *)b, (int)c, d);
    }
    if (number == SYS_io_submit) {
        submit_write(*(struct iocb **)c);
    }
    const long result = REAL(syscall)(number, a, b, c, d, e, f);
    if (number == SYS_io_getevents && result > 0) {
        complete_write((struct io_event *)d);
    }
    return result;
}
