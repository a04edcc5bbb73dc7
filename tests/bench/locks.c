/* An LD_PRELOAD library that counts how often each thread of a broker locks each mutex. At exit it
 * writes one "thread address count" line per pair to the file that $LOCK_COUNTS names. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_THREADS 64
#define SLOTS_PER_THREAD 8191

static struct slot {
    const void *mutex;
    uint64_t count;
} tables[MAX_THREADS][SLOTS_PER_THREAD];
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
    slot_for(mutex)->count++;
    return lock(mutex);
}

__attribute__((destructor)) static void write_counts(void)
{
    const char *path = getenv("LOCK_COUNTS");
    FILE *file = path ? fopen(path, "w") : NULL;
    if (!file) {
        abort();
    }
    for (size_t thread = 0; thread < thread_count; thread++) {
        for (size_t i = 0; i < SLOTS_PER_THREAD; i++) {
            const struct slot *slot = &tables[thread][i];
            if (slot->mutex) {
                (void)fprintf(file, "%zu %p %ju\n", thread, slot->mutex, (uintmax_t)slot->count);
            }
        }
    }
    (void)fclose(file);
}
