/* An LD_PRELOAD library that counts how often each thread of a broker locks each mutex. The counts
 * are in a shared mapping of the file that $LOCK_COUNTS names, where
 * counts.py reads them while the broker runs. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_THREADS 128
#define SLOTS_PER_THREAD 8191

struct slot {
    const void *mutex;
    uint64_t count;
};

static struct slot (*tables)[SLOTS_PER_THREAD];
static atomic_size_t thread_count;

static struct slot *slot_for(const void *mutex)
{
    static _Thread_local struct slot *table;
    if (!table) {
        const size_t thread = thread_count++;
        if (thread >= MAX_THREADS) {
            abort();
        }
        table = tables[thread];
    }
    for (size_t step = 0; step < SLOTS_PER_THREAD; step++) {
        struct slot *slot = &table[((uintptr_t)mutex + step) % SLOTS_PER_THREAD];
        if (!slot->mutex || slot->mutex == mutex) {
            slot->mutex = mutex;
            return slot;
        }
    }
    abort();
}

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    static _Thread_local int (*lock)(pthread_mutex_t *);
    if (!lock) {
        lock = (int (*)(pthread_mutex_t *))dlsym(RTLD_NEXT, "pthread_mutex_lock");
    }
    if (tables) { /* Other libraries' constructors may run first. */
        slot_for(mutex)->count++;
    }
    return lock(mutex);
}

__attribute__((constructor)) static void map_tables(void)
{
    const size_t size = MAX_THREADS * sizeof(*tables);
    const char *path = getenv("LOCK_COUNTS");
    const int file = path ? open(path, O_RDWR | O_CREAT | O_TRUNC, 0600) : -1;
    if (file < 0 || ftruncate(file, (off_t)size) != 0) {
        abort();
    }
    tables = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (tables == MAP_FAILED) {
        abort();
    }
    close(file);
}
