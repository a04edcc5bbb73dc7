/* Detects the replicas whose log directories have stalled or recovered. */
#include "manager/stalled_disk.h"

#include "controller/directory_assignment.h"
#include "fetcher/fetcher_manager.h"
#include "klamm/log/log_manager.h"
#include "manager/replica_manager.h"

static bool has_stalled_dir(struct kl_log_manager *log_manager)
{
    for (size_t i = 0; i < kl_log_manager_dir_count(log_manager); i++) {
        if (kl_log_manager_dir(log_manager, i).is_stalled) {
            return true;
        }
    }
    return false;
}

static void check_partition(void *arg, struct kl_partition *partition)
{
    struct kl_replica_manager *replicas = arg;
    const bool is_stalled = partition->log && kl_log_is_stalled(partition->log);
    replicas->has_stalled_replicas |= is_stalled;
    if (is_stalled != partition->is_disk_stalled) {
        partition->is_disk_stalled = is_stalled;
        kl_fetcher_manager_update(replicas->fetchers, partition);
        kl_dir_assignment_check(partition);
    }
}

void kl_stalled_disk_check_all(struct kl_replica_manager *replicas)
{
    if (replicas->has_stalled_replicas || has_stalled_dir(replicas->options.log_manager)) {
        replicas->has_stalled_replicas = false;
        kl_table_visit(replicas->table, check_partition, replicas);
        kl_fetcher_manager_flush(replicas->fetchers);
    }
}
