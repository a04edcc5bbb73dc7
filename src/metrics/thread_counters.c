/* Allocates per-thread counters, and sums them across threads. */
#include "thread_counters.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"
#include "klamm/base/vec.h"

struct thread_table {
    struct kl_counter_table table;
    bool is_taken;
};

_Thread_local struct kl_counter_table *kl_local_counters;

static struct {
    pthread_mutex_t mutex;
    KL_VEC(struct thread_table *) thread_tables;
    size_t next_counter;
    /* Released ranges, indexed by their length. */
    KL_VEC(size_t) released[KL_MAX_SERIES_COUNTERS + 1];
} pool = { .mutex = PTHREAD_MUTEX_INITIALIZER };

static pthread_key_t exit_key;

static void on_thread_exit(void *arg)
{
    struct thread_table *thread_table = arg;
    kl_local_counters = NULL;
    pthread_mutex_lock(&pool.mutex);
    thread_table->is_taken = false;
    pthread_mutex_unlock(&pool.mutex);
}

static void create_exit_key(void)
{
    const int failure = pthread_key_create(&exit_key, on_thread_exit);
    KL_ASSERT(failure == 0);
}

static struct thread_table *take_thread_table(void)
{
    struct thread_table *thread_table = NULL;
    pthread_mutex_lock(&pool.mutex);
    for (size_t i = 0; i < pool.thread_tables.count && !thread_table; i++) {
        thread_table = pool.thread_tables.items[i]->is_taken ? NULL : pool.thread_tables.items[i];
    }
    if (!thread_table) {
        thread_table = KL_NEW(struct thread_table);
        KL_VEC_PUSH(&pool.thread_tables, thread_table);
    }
    thread_table->is_taken = true;
    pthread_mutex_unlock(&pool.mutex);

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_exit_key);
    pthread_setspecific(exit_key, thread_table);
    return thread_table;
}

_Atomic int64_t *kl_counters_allocate_page(size_t page)
{
    if (!kl_local_counters) {
        kl_local_counters = &take_thread_table()->table;
    }
    _Atomic int64_t *counters = atomic_load(&kl_local_counters->pages[page]);
    if (!counters) {
        counters = kl_calloc_cache_lines(KL_COUNTERS_PER_PAGE * sizeof(*counters));
        atomic_store(&kl_local_counters->pages[page], counters);
    }
    return counters;
}

size_t kl_counters_reserve(size_t count)
{
    KL_ASSERT(count > 0 && count <= KL_MAX_SERIES_COUNTERS);
    size_t first = SIZE_MAX;
    pthread_mutex_lock(&pool.mutex);
    if (pool.released[count].count > 0) {
        first = pool.released[count].items[--pool.released[count].count];
    } else {
        const size_t room = KL_COUNTERS_PER_PAGE - pool.next_counter % KL_COUNTERS_PER_PAGE;
        const size_t start = pool.next_counter + (room < count ? room : 0);
        if (start / KL_COUNTERS_PER_PAGE < KL_MAX_COUNTER_PAGES) {
            first = start;
            pool.next_counter = start + count;
        }
    }
    pthread_mutex_unlock(&pool.mutex);
    return first;
}

/* One thread's copies of the counters from first on; NULL if that thread has never used their
 * page. */
static _Atomic int64_t *copies_of(struct thread_table *thread_table, size_t first)
{
    _Atomic int64_t *page = atomic_load(&thread_table->table.pages[first / KL_COUNTERS_PER_PAGE]);
    return page ? page + first % KL_COUNTERS_PER_PAGE : NULL;
}

void kl_counters_release(size_t first, size_t count)
{
    pthread_mutex_lock(&pool.mutex);
    KL_EACH(thread_table, pool.thread_tables) {
        _Atomic int64_t *copies = copies_of(*thread_table, first);
        for (size_t i = 0; copies && i < count; i++) {
            atomic_store_explicit(&copies[i], 0, memory_order_relaxed);
        }
    }
    KL_VEC_PUSH(&pool.released[count], first);
    pthread_mutex_unlock(&pool.mutex);
}

void kl_counters_sum(size_t first, size_t count, int64_t *sums)
{
    memset(sums, 0, count * sizeof(*sums));
    pthread_mutex_lock(&pool.mutex);
    KL_EACH(thread_table, pool.thread_tables) {
        const _Atomic int64_t *copies = copies_of(*thread_table, first);
        for (size_t i = 0; copies && i < count; i++) {
            const int64_t copy = atomic_load_explicit(&copies[i], memory_order_relaxed);
            sums[i] = (int64_t)((uint64_t)sums[i] + (uint64_t)copy);
        }
    }
    pthread_mutex_unlock(&pool.mutex);
}
