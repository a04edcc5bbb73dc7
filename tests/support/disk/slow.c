/* An LD_PRELOAD library that delays or holds the file operations and name look-ups of Klamm or of
 * a JVM. Unlike shim.c it records nothing and really syncs, and while no rule is set it costs a few
 * loads for each call, so benchmarks can use it.
 *
 * The rules are in the file $SLOW_RULES, which this library and slow.py both map into memory.
 * slow.py describes the steps. Every host name that ends in ".test" resolves to a loopback address,
 * without asking a name server. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/aio_abi.h>
#include <netdb.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* Defines slow_<name>, which takes the place of the C library's <name>. */
#define SHIM(type, name, ...)                     \
    type slow_##name(__VA_ARGS__) __asm__(#name); \
    static void *_Atomic real_##name;             \
    type slow_##name(__VA_ARGS__)
#define REAL(name) ((__typeof__(&slow_##name))next_symbol(&real_##name, #name))

#define SYSCALL_CACHESTAT 451
#define RULE_COUNT 16
#define HOLD (-1)

/* A read from disk fetches whole blocks of this size, as the kernel's read-ahead does. */
#define BLOCK_BYTES (128 << 10)
#define BLOCK_SLOTS (1 << 20)

/* In the order of STEPS in slow.py. */
enum step {
    STEP_WRITE = 1 << 0,
    STEP_SYNC = 1 << 1,
    STEP_CREATE = 1 << 2,
    STEP_RENAME = 1 << 3,
    STEP_REMOVE = 1 << 4,
    STEP_READ = 1 << 5,
    STEP_LATE_READ = 1 << 6,
    STEP_LOOKUP = 1 << 7,
};

/* Laid out as _Slot in slow.py. */
struct rule {
    _Atomic uint32_t steps; /* 0 in a free slot. */
    _Atomic uint32_t id;    /* Differs for each rule that the slot holds. */
    int32_t delay_ms;       /* Or HOLD. */
    _Atomic int32_t waiting;
    _Atomic int32_t hits;
    char answer[44]; /* For a look-up: an IP address, "fail", or empty for 127.0.0.1. */
    char pattern[960];
};

static struct rule *rules;

/* Models the page cache under a "read" rule: when each block that was asked for arrives from the
 * disk. A block that is absent, because another has taken its slot or nobody read it, is cold. */
static struct block {
    _Atomic uint64_t key;
    _Atomic int64_t arrival_ms;
} blocks[BLOCK_SLOTS];

static void *next_symbol(void *_Atomic *cached, const char *name)
{
    if (!*cached) {
        *cached = dlsym(RTLD_NEXT, name);
    }
    return *cached;
}

__attribute__((constructor)) static void set_up(void)
{
    const char *path = getenv("SLOW_RULES");
    const int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *mapped =
        mmap(NULL, RULE_COUNT * sizeof(struct rule), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED) {
        abort();
    }
    close(fd);
    rules = mapped;
}

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static struct rule *rule_for_name(unsigned steps, const char *name)
{
    for (size_t i = 0; rules && i < RULE_COUNT; i++) {
        if (rules[i].steps & steps && fnmatch(rules[i].pattern, name, FNM_EXTMATCH) == 0) {
            return &rules[i];
        }
    }
    return NULL;
}

static struct rule *rule_for_fd(unsigned steps, int fd)
{
    unsigned ruled = 0;
    for (size_t i = 0; rules && i < RULE_COUNT; i++) {
        ruled |= rules[i].steps;
    }
    if (!(ruled & steps)) {
        return NULL;
    }
    char link[32];
    char path[PATH_MAX];
    (void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    const ssize_t size = readlink(link, path, sizeof(path) - 1);
    path[size < 0 ? 0 : size] = '\0';
    return rule_for_name(steps, path);
}

static int64_t deadline_of(const struct rule *rule)
{
    return rule->delay_ms == HOLD ? INT64_MAX : now_ms() + rule->delay_ms;
}

/* Returns at the deadline, or when the rule is removed. */
static void wait_until(struct rule *rule, int64_t deadline_ms)
{
    const uint32_t id = rule->id;
    rule->hits++;
    rule->waiting++;
    while (rule->steps && rule->id == id && now_ms() < deadline_ms) {
        usleep(2000);
    }
    if (rule->id == id) {
        rule->waiting--;
    }
}

static void obey(struct rule *rule)
{
    if (rule) {
        wait_until(rule, deadline_of(rule));
    }
}

/* Returns when the last block of a range arrives. The cold blocks are given cold_arrival_ms, and
 * are remembered if `requests` is set. */
static int64_t arrival_of(const struct rule *rule, int fd, int64_t position, size_t size,
                          int64_t cold_arrival_ms, bool requests)
{
    struct stat info;
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode)) {
        return 0;
    }
    const uint64_t file_key = (info.st_ino * 0x9e3779b97f4a7c15 + rule->id) * 0xbf58476d1ce4e5b9;
    int64_t last_ms = 0;
    for (int64_t at = position - position % BLOCK_BYTES;
         at < position + (int64_t)size && at < info.st_size; at += BLOCK_BYTES) {
        const uint64_t key = file_key + (uint64_t)(at / BLOCK_BYTES);
        struct block *block = &blocks[((file_key >> 40) + key) % BLOCK_SLOTS];
        if (requests && block->key != key) {
            block->arrival_ms = cold_arrival_ms;
            block->key = key;
        }
        const int64_t arrival_ms = block->key == key ? block->arrival_ms : cold_arrival_ms;
        last_ms = arrival_ms > last_ms ? arrival_ms : last_ms;
    }
    return last_ms;
}

static bool is_cold(int fd, int64_t position, size_t size)
{
    const struct rule *rule = rule_for_fd(STEP_READ, fd);
    return rule && arrival_of(rule, fd, position, size, INT64_MAX, false) > now_ms();
}

static void before_read(int fd, int64_t position, size_t size)
{
    obey(rule_for_fd(STEP_LATE_READ, fd));
    struct rule *rule = rule_for_fd(STEP_READ, fd);
    const int64_t arrival_ms =
        rule ? arrival_of(rule, fd, position, size, deadline_of(rule), true) : 0;
    if (arrival_ms > now_ms()) {
        wait_until(rule, arrival_ms);
    }
}

/* What was just written is in the page cache. A negative position is the file's own. */
static ssize_t after_write(int fd, int64_t position, ssize_t size)
{
    const struct rule *rule = size > 0 ? rule_for_fd(STEP_READ, fd) : NULL;
    if (rule) {
        position = position < 0 ? lseek(fd, 0, SEEK_CUR) - size : position;
        arrival_of(rule, fd, position, (size_t)size, 0, true);
    }
    return size;
}

SHIM(ssize_t, write, int fd, const void *data, size_t size)
{
    obey(rule_for_fd(STEP_WRITE, fd));
    return after_write(fd, -1, REAL(write)(fd, data, size));
}

SHIM(ssize_t, writev, int fd, const struct iovec *parts, int count)
{
    obey(rule_for_fd(STEP_WRITE, fd));
    return after_write(fd, -1, REAL(writev)(fd, parts, count));
}

SHIM(ssize_t, pwrite64, int fd, const void *data, size_t size, off64_t position)
{
    obey(rule_for_fd(STEP_WRITE, fd));
    return after_write(fd, position, REAL(pwrite64)(fd, data, size, position));
}

SHIM(ssize_t, pwritev64, int fd, const struct iovec *parts, int count, off64_t position)
{
    obey(rule_for_fd(STEP_WRITE, fd));
    return after_write(fd, position, REAL(pwritev64)(fd, parts, count, position));
}

SHIM(int, ftruncate64, int fd, off64_t size)
{
    obey(rule_for_fd(STEP_WRITE, fd));
    return REAL(ftruncate64)(fd, size);
}

SHIM(int, fallocate64, int fd, int mode, off64_t position, off64_t size)
{
    obey(rule_for_fd(STEP_WRITE, fd));
    return REAL(fallocate64)(fd, mode, position, size);
}

SHIM(int, fsync, int fd)
{
    obey(rule_for_fd(STEP_SYNC, fd));
    return REAL(fsync)(fd);
}

SHIM(int, fdatasync, int fd)
{
    obey(rule_for_fd(STEP_SYNC, fd));
    return REAL(fdatasync)(fd);
}

SHIM(int, syncfs, int fd)
{
    obey(rule_for_fd(STEP_SYNC, fd));
    return REAL(syncfs)(fd);
}

SHIM(int, open64, const char *path, int flags, ...)
{
    mode_t mode = 0;
    if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE) {
        va_list arguments;
        va_start(arguments, flags);
        mode = va_arg(arguments, mode_t);
        va_end(arguments);
        obey(rule_for_name(STEP_CREATE, path));
    }
    return REAL(open64)(path, flags, mode);
}

SHIM(int, mkdir, const char *path, mode_t mode)
{
    obey(rule_for_name(STEP_CREATE, path));
    return REAL(mkdir)(path, mode);
}

SHIM(int, rename, const char *from, const char *to)
{
    obey(rule_for_name(STEP_RENAME, from));
    return REAL(rename)(from, to);
}

SHIM(int, unlink, const char *path)
{
    obey(rule_for_name(STEP_REMOVE, path));
    return REAL(unlink)(path);
}

SHIM(ssize_t, pread64, int fd, void *data, size_t size, off64_t position)
{
    before_read(fd, position, size);
    return REAL(pread64)(fd, data, size, position);
}

SHIM(ssize_t, preadv64v2, int fd, const struct iovec *parts, int count, off64_t position, int flags)
{
    size_t size = 0;
    for (int i = 0; i < count; i++) {
        size += parts[i].iov_len;
    }
    if (!(flags & RWF_NOWAIT)) {
        before_read(fd, position, size);
    } else if (is_cold(fd, position, size)) {
        errno = EAGAIN;
        return -1;
    }
    return REAL(preadv64v2)(fd, parts, count, position, flags);
}

SHIM(ssize_t, sendfile64, int socket, int fd, off64_t *position, size_t size)
{
    if (position) {
        before_read(fd, *position, size);
    }
    return REAL(sendfile64)(socket, fd, position, size);
}

SHIM(int, posix_fadvise64, int fd, off64_t position, off64_t size, int advice)
{
    const struct rule *rule = advice == POSIX_FADV_WILLNEED ? rule_for_fd(STEP_READ, fd) : NULL;
    if (rule) {
        arrival_of(rule, fd, position, (size_t)size, deadline_of(rule), true);
    }
    return REAL(posix_fadvise64)(fd, position, size, advice);
}

/* mincore is given only an address, so remember which file each thread mapped last. */
static _Thread_local struct mapping {
    const char *start;
    size_t size;
    int fd;
    off64_t position;
} last_mapping;

SHIM(void *, mmap64, void *wanted, size_t size, int protection, int flags, int fd, off64_t position)
{
    void *start = REAL(mmap64)(wanted, size, protection, flags, fd, position);
    if (fd >= 0 && start != MAP_FAILED) {
        last_mapping = (struct mapping){ start, size, fd, position };
    }
    return start;
}

SHIM(int, mincore, void *start, size_t size, unsigned char *pages)
{
    const int result = REAL(mincore)(start, size, pages);
    const size_t offset = (uintptr_t)start - (uintptr_t)last_mapping.start;
    if (result == 0 && offset < last_mapping.size &&
        is_cold(last_mapping.fd, last_mapping.position + (off64_t)offset, size)) {
        memset(pages, 0, (size - 1) / (size_t)getpagesize() + 1);
    }
    return result;
}

/* libraft appends through Linux AIO. If the kernel says that a write would block, libraft repeats
 * it on another thread without RWF_NOWAIT, and that is where a slow disk makes it wait. */
static bool may_submit(const struct iocb *request)
{
    const unsigned steps = STEP_WRITE | (request->aio_rw_flags & RWF_DSYNC ? STEP_SYNC : 0);
    struct rule *rule = rule_for_fd(steps, (int)request->aio_fildes);
    if (rule && request->aio_rw_flags & RWF_NOWAIT) {
        errno = EAGAIN;
        return false;
    }
    obey(rule);
    return true;
}

SHIM(long, syscall, long number, long a, long b, long c, long d, long e, long f)
{
    if (number == SYS_pwritev) {
        obey(rule_for_fd(STEP_WRITE, (int)a));
    } else if (number == SYS_io_submit && !may_submit(*(struct iocb **)c)) {
        return -1;
    }
    const long result = REAL(syscall)(number, a, b, c, d, e, f);
    if (number == SYSCALL_CACHESTAT && result == 0) {
        const uint64_t *range = (const uint64_t *)b;
        uint64_t *cached_pages = (uint64_t *)c;
        *cached_pages = is_cold((int)a, (int64_t)range[0], range[1]) ? 0 : *cached_pages;
    }
    return result;
}

SHIM(int, getaddrinfo, const char *host, const char *service, const struct addrinfo *hints,
     struct addrinfo **found)
{
    if (!host || fnmatch("*.test", host, 0) != 0) {
        return REAL(getaddrinfo)(host, service, hints, found);
    }
    struct rule *rule = rule_for_name(STEP_LOOKUP, host);
    char address[sizeof(rule->answer)] = "127.0.0.1";
    if (rule && rule->answer[0]) {
        memcpy(address, rule->answer, sizeof(address));
    }
    obey(rule);
    return strcmp(address, "fail") == 0 ? EAI_AGAIN
                                        : REAL(getaddrinfo)(address, service, hints, found);
}
