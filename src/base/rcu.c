#include "klamm/base/rcu.h"

#include <pthread.h>
#include <stdatomic.h>

#include "klamm/base/alloc.h"
#include "klamm/base/loop.h"

struct kl_rcu_pointer {
    void (*retain)(void *);
    void (*release)(void *);

    pthread_mutex_t mutex; /* Makes reading the value and retaining it one step. */
    _Atomic(void *) value;

    /* Each loop's reference, written by that loop alone. It keeps the address from being reused,
     * so comparing pointers tells whether the value changed. */
    void *seen[KL_MAX_LOOPS];
};

struct kl_rcu_pointer *kl_rcu_new(void *initial, void (*retain)(void *), void (*release)(void *))
{
    KL_ASSERT(initial);
    struct kl_rcu_pointer *cell = KL_NEW(struct kl_rcu_pointer);
    cell->retain = retain;
    cell->release = release;
    pthread_mutex_init(&cell->mutex, NULL);
    atomic_init(&cell->value, initial);
    return cell;
}

void kl_rcu_free(struct kl_rcu_pointer *cell)
{
    if (!cell) {
        return;
    }
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        if (cell->seen[i]) {
            cell->release(cell->seen[i]);
        }
    }
    cell->release(atomic_load(&cell->value));
    pthread_mutex_destroy(&cell->mutex);
    free(cell);
}

void kl_rcu_publish(struct kl_rcu_pointer *cell, void *value)
{
    KL_ASSERT(value);
    pthread_mutex_lock(&cell->mutex);
    void *replaced = atomic_exchange(&cell->value, value);
    pthread_mutex_unlock(&cell->mutex);
    cell->release(replaced);
}

void *kl_rcu_acquire(struct kl_rcu_pointer *cell)
{
    pthread_mutex_lock(&cell->mutex);
    void *value = atomic_load(&cell->value);
    cell->retain(value);
    pthread_mutex_unlock(&cell->mutex);
    return value;
}

void *kl_rcu_read(struct kl_rcu_pointer *cell)
{
    struct kl_loop *loop = kl_loop_current();
    KL_ASSERT(loop);
    void **seen = &cell->seen[kl_loop_index(loop)];
    if (KL_UNLIKELY(*seen != atomic_load(&cell->value))) {
        /* The running callback may still be using the older version. */
        if (*seen) {
            kl_loop_call(loop, cell->release, *seen);
        }
        *seen = kl_rcu_acquire(cell);
    }
    return *seen;
}
