/* Detects the replicas whose log directories are full, and tells their fetchers and leaders. */
#include "manager/full_disk.h"

#include "controller/directory_assignment.h"
#include "fetcher/fetcher_manager.h"
#include "klamm/log/log_manager.h"
#include "manager/replica_manager.h"
#include "partition/isr_shrink.h"

/* A replica outside the ISR must have had free space for this long before it may rejoin. On a disk
 * that stays near its limit, it would otherwise join and leave several times a second. */
#define REJOIN_DELAY_MS 5000

void kl_full_disk_check(struct kl_partition *partition)
{
    struct kl_replica_manager *replicas = partition->replicas;
    const int64_t now_ms = kl_loop_now_ms(replicas->options.control);
    const bool is_full_now = partition->log && kl_log_health(partition->log) == KL_NO_SPACE;
    if (!is_full_now && !partition->is_disk_full) {
        return;
    }
    if (is_full_now) {
        partition->disk_full_at_ms = now_ms;
    }
    const bool is_full = is_full_now || (!partition->assignment.is_in_isr &&
                                         now_ms - partition->disk_full_at_ms < REJOIN_DELAY_MS);
    const bool has_changed = is_full != partition->is_disk_full;
    replicas->has_full_replicas |= is_full;

    kl_partition_set_disk_full(partition, is_full);
    if (has_changed) {
        /* A fetch session lists only what changed, so make the fetcher list this partition. */
        partition->fetcher_epoch = -1;
        kl_fetcher_manager_update(replicas->fetchers, partition);
    }
    kl_dir_assignment_check(partition);
}

static bool has_full_dir(struct kl_log_manager *log_manager)
{
    for (size_t i = 0; i < kl_log_manager_dir_count(log_manager); i++) {
        if (kl_log_manager_dir(log_manager, i).is_full) {
            return true;
        }
    }
    return false;
}

static void check_partition(void *arg, struct kl_partition *partition)
{
    (void)arg;
    kl_full_disk_check(partition);
}

void kl_full_disk_check_all(struct kl_replica_manager *replicas)
{
    if (replicas->has_full_replicas || has_full_dir(replicas->options.log_manager)) {
        replicas->has_full_replicas = false;
        kl_table_visit(replicas->table, check_partition, NULL);
        kl_fetcher_manager_flush(replicas->fetchers);
    }
}
