/* Publishes versions of a shared value, and caches a reference to it for each loop. */
#include "klamm/base/rcu.h"

#include <pthread.h>
#include <stdatomic.h>

#include "klamm/base/alloc.h"
#include "klamm/base/loop.h"

struct kl_rcu_pointer {
    void (*retain)(void *);
    void (*release)(void *);

    pthread_mutex_t mutex; /* Makes loading the value and retaining it atomic. */
    _Atomic(void *) value;

    /* Each loop's cached reference, which only that loop writes. The reference keeps the address
     * from being reused, so a pointer comparison shows whether the value has changed. */
    void *seen[KL_MAX_LOOPS];
};

struct kl_rcu_pointer *kl_rcu_new(void *initial, void (*retain)(void *), void (*release)(void *))
{
    KL_ASSERT(initial);
    struct kl_rcu_pointer *pointer = KL_NEW(struct kl_rcu_pointer);
    pointer->retain = retain;
    pointer->release = release;
    pthread_mutex_init(&pointer->mutex, NULL);
    atomic_init(&pointer->value, initial);
    return pointer;
}

void kl_rcu_free(struct kl_rcu_pointer *pointer)
{
    if (!pointer) {
        return;
    }
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        if (pointer->seen[i]) {
            pointer->release(pointer->seen[i]);
        }
    }
    pointer->release(atomic_load(&pointer->value));
    pthread_mutex_destroy(&pointer->mutex);
    free(pointer);
}

void kl_rcu_publish(struct kl_rcu_pointer *pointer, void *value)
{
    KL_ASSERT(value);
    pthread_mutex_lock(&pointer->mutex);
    void *replaced = atomic_exchange(&pointer->value, value);
    pthread_mutex_unlock(&pointer->mutex);
    pointer->release(replaced);
}

void *kl_rcu_acquire(struct kl_rcu_pointer *pointer)
{
    pthread_mutex_lock(&pointer->mutex);
    void *value = atomic_load(&pointer->value);
    pointer->retain(value);
    pthread_mutex_unlock(&pointer->mutex);
    return value;
}

void *kl_rcu_read(struct kl_rcu_pointer *pointer)
{
    struct kl_loop *loop = kl_loop_current();
    KL_ASSERT(loop);
    void **seen = &pointer->seen[kl_loop_index(loop)];
    if (KL_UNLIKELY(*seen != atomic_load(&pointer->value))) {
        /* The running callback may still use the older version, so release it in a later task. */
        if (*seen) {
            kl_loop_call(loop, pointer->release, *seen);
        }
        *seen = kl_rcu_acquire(pointer);
    }
    return *seen;
}
