/* Collects a partition's changes, made on any thread, into events on the watcher's loop. */
#include "klamm/base/alloc.h"
#include "partition/internal.h"

struct kl_partition_watch {
    struct kl_partition *partition;
    unsigned interest;
    void (*on_event)(void *arg, const struct kl_partition_event *event);
    void *arg;
    struct kl_wakeup wakeup;

    /* Under the partition's mutex. */
    struct kl_partition_listener listener;
    unsigned changes;
    int64_t truncated_to;
};

static bool on_change(struct kl_partition_listener *listener, unsigned changes,
                      int64_t truncated_to)
{
    struct kl_partition_watch *watch =
        KL_CONTAINER_OF(listener, struct kl_partition_watch, listener);
    changes &= watch->interest;
    if (watch->changes == 0 && changes != 0) {
        kl_wakeup_signal(&watch->wakeup);
    }
    watch->changes |= changes;
    watch->truncated_to = KL_MIN(watch->truncated_to, truncated_to);
    return true;
}

static void on_woken(struct kl_wakeup *wakeup)
{
    struct kl_partition_watch *watch = KL_CONTAINER_OF(wakeup, struct kl_partition_watch, wakeup);

    kl_partition_lock(watch->partition);
    const struct kl_partition_event event = {
        .changes = watch->changes,
        .truncated_to = watch->truncated_to,
        .state = kl_partition_snapshot(watch->partition),
    };
    watch->changes = 0;
    watch->truncated_to = INT64_MAX;
    kl_partition_unlock(watch->partition);

    watch->on_event(watch->arg, &event);
}

struct kl_partition_watch *
kl_partition_watch_open(struct kl_partition *partition, unsigned interest,
                        void (*on_event)(void *arg, const struct kl_partition_event *event),
                        void *arg)
{
    struct kl_partition_watch *watch = kl_alloc(sizeof(*watch));
    *watch = (struct kl_partition_watch){
        .partition = partition,
        .interest = interest | KL_CHANGE_ROLE | KL_CHANGE_TRUNCATED,
        .on_event = on_event,
        .arg = arg,
        .listener.on_change = on_change,
        .truncated_to = INT64_MAX,
    };
    kl_list_init(&watch->listener.link);
    kl_wakeup_init(&watch->wakeup, partition->context->wakers, on_woken);
    kl_partition_retain(partition);

    kl_partition_lock(partition);
    kl_partition_listen(partition, &watch->listener, (interest & KL_CHANGE_LOG_END) != 0);
    on_change(&watch->listener, KL_CHANGE_ROLE, INT64_MAX);
    kl_partition_unlock(partition);
    return watch;
}

void kl_partition_watch_close(struct kl_partition_watch *watch)
{
    kl_partition_lock(watch->partition);
    kl_list_remove(&watch->listener.link);
    kl_partition_unlock(watch->partition);

    kl_wakeup_cancel(&watch->wakeup);
    kl_partition_release(watch->partition);
    free(watch);
}
