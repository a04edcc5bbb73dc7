/* An LD_PRELOAD library that makes Linux look older than 6.5, which added cachestat. With
 * $NO_NOWAIT set, files also lack RWF_NOWAIT, as they do on overlayfs.
 *
 * For each call of mincore, it appends a line to the file $MINCORE_LOG, with the number of mutexes
 * that the calling thread holds. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

/* Defines old_<name>, which takes the place of the C library's <name>. */
#define SHIM(type, name, ...)                    \
    type old_##name(__VA_ARGS__) __asm__(#name); \
    static void *_Atomic real_##name;            \
    type old_##name(__VA_ARGS__)
#define REAL(name) ((__typeof__(&old_##name))next_symbol(&real_##name, #name))

#define SYSCALL_CACHESTAT 451

static _Thread_local int held_count;

static void *next_symbol(void *_Atomic *cached, const char *name)
{
    if (!*cached) {
        *cached = dlsym(RTLD_NEXT, name);
    }
    return *cached;
}

static int count_held(int result, int change)
{
    held_count += result == 0 ? change : 0;
    return result;
}

SHIM(int, pthread_mutex_lock, pthread_mutex_t *mutex)
{
    return count_held(REAL(pthread_mutex_lock)(mutex), 1);
}

SHIM(int, pthread_mutex_trylock, pthread_mutex_t *mutex)
{
    return count_held(REAL(pthread_mutex_trylock)(mutex), 1);
}

SHIM(int, pthread_mutex_unlock, pthread_mutex_t *mutex)
{
    return count_held(REAL(pthread_mutex_unlock)(mutex), -1);
}

SHIM(long, syscall, long number, long a, long b, long c, long d, long e, long f)
{
    if (number == SYSCALL_CACHESTAT) {
        errno = ENOSYS;
        return -1;
    }
    return REAL(syscall)(number, a, b, c, d, e, f);
}

SHIM(ssize_t, preadv64v2, int fd, const struct iovec *parts, int count, off64_t position, int flags)
{
    if ((flags & RWF_NOWAIT) && getenv("NO_NOWAIT")) {
        errno = EOPNOTSUPP;
        return -1;
    }
    return REAL(preadv64v2)(fd, parts, count, position, flags);
}

SHIM(int, mincore, void *start, size_t size, unsigned char *pages)
{
    const char *path = getenv("MINCORE_LOG");
    const int log = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600) : -1;
    if (log < 0 || dprintf(log, "%d\n", held_count) < 0) {
        abort();
    }
    close(log);
    return REAL(mincore)(start, size, pages);
}
