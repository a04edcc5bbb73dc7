#include "thread_counters.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"
#include "klamm/base/vec.h"

#define CACHE_LINE_BYTES 64

struct owner {
    struct kl_cell_table table;
    bool is_taken;
};

_Thread_local struct kl_cell_table *kl_own_cells;

static struct {
    pthread_mutex_t mutex;
    KL_VEC(struct owner *) owners;
    size_t next_cell;
    KL_VEC(size_t) returned[KL_MAX_SERIES_CELLS + 1]; /* By the size of the reservation. */
} pool = { .mutex = PTHREAD_MUTEX_INITIALIZER };

static pthread_key_t exit_key;

static void on_thread_exit(void *arg)
{
    struct owner *owner = arg;
    kl_own_cells = NULL;
    pthread_mutex_lock(&pool.mutex);
    owner->is_taken = false;
    pthread_mutex_unlock(&pool.mutex);
}

static void create_exit_key(void)
{
    const int failure = pthread_key_create(&exit_key, on_thread_exit);
    KL_ASSERT(failure == 0);
}

static struct owner *take_owner(void)
{
    struct owner *owner = NULL;
    pthread_mutex_lock(&pool.mutex);
    for (size_t i = 0; i < pool.owners.count && !owner; i++) {
        owner = pool.owners.items[i]->is_taken ? NULL : pool.owners.items[i];
    }
    if (!owner) {
        owner = KL_NEW(struct owner);
        KL_VEC_PUSH(&pool.owners, owner);
    }
    owner->is_taken = true;
    pthread_mutex_unlock(&pool.mutex);

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_exit_key);
    pthread_setspecific(exit_key, owner);
    return owner;
}

_Atomic int64_t *kl_cells_touch(size_t page)
{
    if (!kl_own_cells) {
        kl_own_cells = &take_owner()->table;
    }
    _Atomic int64_t *cells = atomic_load(&kl_own_cells->pages[page]);
    if (!cells) {
        cells = aligned_alloc(CACHE_LINE_BYTES, KL_CELLS_PER_PAGE * sizeof(*cells));
        KL_ASSERT(cells);
        for (size_t i = 0; i < KL_CELLS_PER_PAGE; i++) {
            atomic_init(&cells[i], 0);
        }
        atomic_store(&kl_own_cells->pages[page], cells);
    }
    return cells;
}

size_t kl_cells_reserve(size_t count)
{
    KL_ASSERT(count > 0 && count <= KL_MAX_SERIES_CELLS);
    size_t first = SIZE_MAX;
    pthread_mutex_lock(&pool.mutex);
    if (pool.returned[count].count > 0) {
        first = pool.returned[count].items[--pool.returned[count].count];
    } else {
        const size_t room = KL_CELLS_PER_PAGE - pool.next_cell % KL_CELLS_PER_PAGE;
        const size_t start = pool.next_cell + (room < count ? room : 0);
        if (start / KL_CELLS_PER_PAGE < KL_MAX_CELL_PAGES) {
            first = start;
            pool.next_cell = start + count;
        }
    }
    pthread_mutex_unlock(&pool.mutex);
    return first;
}

/* NULL if the owner has never touched them. */
static _Atomic int64_t *copies_of(struct owner *owner, size_t first)
{
    _Atomic int64_t *page = atomic_load(&owner->table.pages[first / KL_CELLS_PER_PAGE]);
    return page ? page + first % KL_CELLS_PER_PAGE : NULL;
}

void kl_cells_return(size_t first, size_t count)
{
    pthread_mutex_lock(&pool.mutex);
    KL_EACH(owner, pool.owners) {
        _Atomic int64_t *copies = copies_of(*owner, first);
        for (size_t i = 0; copies && i < count; i++) {
            atomic_store_explicit(&copies[i], 0, memory_order_relaxed);
        }
    }
    KL_VEC_PUSH(&pool.returned[count], first);
    pthread_mutex_unlock(&pool.mutex);
}

void kl_cells_sum(size_t first, size_t count, int64_t *sums)
{
    memset(sums, 0, count * sizeof(*sums));
    pthread_mutex_lock(&pool.mutex);
    KL_EACH(owner, pool.owners) {
        const _Atomic int64_t *copies = copies_of(*owner, first);
        for (size_t i = 0; copies && i < count; i++) {
            const int64_t copy = atomic_load_explicit(&copies[i], memory_order_relaxed);
            sums[i] = (int64_t)((uint64_t)sums[i] + (uint64_t)copy);
        }
    }
    pthread_mutex_unlock(&pool.mutex);
}
