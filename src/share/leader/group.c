/* Keeps the table of share groups, and counts the memory that their state uses. */
#include "leader/group.h"

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/base/rcu.h"
#include "klamm/config/config.h"
#include "klamm/coordinator/broker_clients.h"
#include "klamm/metrics/metrics.h"
#include "klamm/metrics/refusals.h"
#include "klamm/replica/table.h"
#include "leader/resumer.h"

KL_METRIC(memory, "klamm_share_leader_memory_bytes", KL_GAUGE,
          .help = "The memory of share sessions and share-partitions, which counts towards "
                  "klamm.share.leader.max.memory.bytes.");
KL_METRIC(refusals, "klamm_share_leader_memory_refusals_total", KL_COUNTER,
          .help = "Share sessions and share-partitions that were refused for lack of memory.");

struct kl_share_partition_manager *
kl_share_partition_manager_new(const struct kl_share_partition_manager_options *options)
{
    struct kl_share_partition_manager *manager = KL_NEW(struct kl_share_partition_manager);
    manager->options = *options;
    manager->dead_letter_clients =
        kl_broker_clients_new(&options->host, options->executors, "dead-letters");
    kl_broker_clients_use_local_link(manager->dead_letter_clients, options->socket_server);
    manager->resumer = kl_share_resumer_new(manager);
    pthread_mutex_init(&manager->mutex, NULL);
    return manager;
}

void kl_share_partition_manager_start(struct kl_share_partition_manager *manager)
{
    kl_broker_clients_start(manager->dead_letter_clients);
    kl_share_resumer_start(manager->resumer);
}

void kl_share_partition_manager_stop(struct kl_share_partition_manager *manager)
{
    kl_share_resumer_stop(manager->resumer);
    kl_broker_clients_stop(manager->dead_letter_clients);
}

void kl_share_partition_manager_free(struct kl_share_partition_manager *manager)
{
    KL_ASSERT(manager->groups.count == 0 && manager->used_bytes == 0);
    kl_share_resumer_free(manager->resumer);
    kl_broker_clients_free(manager->dead_letter_clients);
    kl_map_fini(&manager->groups);
    pthread_mutex_destroy(&manager->mutex);
    free(manager);
}

struct kl_leader_group *kl_leader_group_acquire(struct kl_share_partition_manager *manager,
                                                struct kl_str id)
{
    pthread_mutex_lock(&manager->mutex);
    struct kl_leader_group *group = kl_map_get(&manager->groups, kl_str_bytes(id));
    if (!group) {
        group = KL_NEW(struct kl_leader_group);
        group->manager = manager;
        group->id = kl_str_dup(id);
        group->loop = kl_loop_current();
        kl_map_put(&manager->groups, kl_str_bytes(group->id), group);
    }
    group->reference_count++;
    pthread_mutex_unlock(&manager->mutex);
    return group;
}

void kl_leader_group_retain(struct kl_leader_group *group)
{
    pthread_mutex_lock(&group->manager->mutex);
    group->reference_count++;
    pthread_mutex_unlock(&group->manager->mutex);
}

void kl_leader_group_release(struct kl_leader_group *group)
{
    struct kl_share_partition_manager *manager = group->manager;
    pthread_mutex_lock(&manager->mutex);
    const bool is_last = --group->reference_count == 0;
    if (is_last) {
        kl_map_remove(&manager->groups, kl_str_bytes(group->id));
    }
    pthread_mutex_unlock(&manager->mutex);
    if (is_last) {
        kl_map_fini(&group->sessions);
        kl_map_fini(&group->partitions);
        kl_str_free(group->id);
        free(group);
    }
}

const struct kl_config *kl_leader_group_broker_config(const struct kl_leader_group *group)
{
    return kl_rcu_read(group->manager->options.host.configs);
}

const struct kl_image *kl_leader_group_image(const struct kl_leader_group *group)
{
    return kl_replica_manager_table(group->manager->options.host.replicas)->image;
}

struct kl_share_config kl_leader_group_config(const struct kl_leader_group *group)
{
    return kl_share_config_of(kl_leader_group_broker_config(group), kl_leader_group_image(group),
                              group->id);
}

static size_t max_bytes(const struct kl_leader_group *group)
{
    return (size_t)kl_config_long(kl_leader_group_broker_config(group),
                                  KL_SET_SHARE_LEADER_MAX_MEMORY_BYTES);
}

bool kl_leader_group_admits(const struct kl_leader_group *group, size_t size_bytes)
{
    if (group->manager->used_bytes + size_bytes <= max_bytes(group) / 4 * 3) {
        return true;
    }
    kl_refusal_note(&(struct kl_refusal){ .limit = "klamm.share.leader.max.memory.bytes" });
    kl_metric_add(&refusals, 1);
    KL_LOG_LIMITED(SHARE, WARN,
                   "share group %.*s gets no new session or partition, since "
                   "klamm.share.leader.max.memory.bytes (%zu) is nearly used up",
                   KL_STR_ARG(group->id), max_bytes(group));
    return false;
}

bool kl_leader_group_is_out_of_memory(const struct kl_leader_group *group)
{
    return group->manager->used_bytes >= max_bytes(group);
}

void kl_leader_group_charge(const struct kl_leader_group *group, size_t *charged_bytes,
                            size_t size_bytes)
{
    if (size_bytes != *charged_bytes) {
        group->manager->used_bytes += size_bytes - *charged_bytes;
        kl_metric_add(&memory, (int64_t)size_bytes - (int64_t)*charged_bytes);
        *charged_bytes = size_bytes;
    }
}
