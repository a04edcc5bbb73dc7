/* Creates replica fetchers, and moves partitions between them as leaders change. */
#include "fetcher/fetcher_manager.h"

#include "fetcher/fetcher.h"
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/base/map.h"
#include "klamm/config/budget.h"
#include "klamm/config/config.h"
#include "manager/table.h"
#include "partition/partition.h"

/* By default, the fetchers take at most this part of max.connections.per.ip on a leader, which is
 * assumed to have the same limit as this broker. */
#define PER_IP_DIVISOR 8

/* The control loop's record of one fetcher. */
struct kl_fetcher_handle {
    struct kl_fetcher *fetcher;
    enum kl_fetcher_kind kind;
    int32_t leader_id;
    size_t slot;
    size_t processor_index;
    struct kl_str host;
    uint16_t port;
    size_t partition_count;
    struct kl_fetcher_commands commands; /* Queued until the next flush. */
};

struct kl_fetcher_manager {
    struct kl_replica_manager *replicas;
    KL_VEC(struct kl_fetcher_handle *) handles;
    size_t fetcher_counts[KL_MAX_LOOPS]; /* For each processor. */
};

struct kl_fetcher_manager *kl_fetcher_manager_new(struct kl_replica_manager *replicas)
{
    struct kl_fetcher_manager *manager = KL_NEW(struct kl_fetcher_manager);
    manager->replicas = replicas;
    return manager;
}

void kl_fetcher_manager_free(struct kl_fetcher_manager *manager)
{
    KL_ASSERT(manager->handles.count == 0);
    KL_VEC_FINI(&manager->handles);
    free(manager);
}

/* The processor with the fewest fetchers. The first processor loses a tie, because it also accepts
 * connections and keeps the short ones. */
static size_t choose_processor(const struct kl_fetcher_manager *manager)
{
    size_t chosen = 0;
    for (size_t i = 1; i < manager->replicas->options.processor_count; i++) {
        if (manager->fetcher_counts[i] <= manager->fetcher_counts[chosen]) {
            chosen = i;
        }
    }
    return chosen;
}

/* By default, a broker has about one fetcher for each processor in all, shared out among the other
 * brokers. So in a large cluster a leader has one connection and one fetch session for each
 * follower, as with Kafka's default. Each fetcher may hold a full response, and together those must
 * fit in as much memory as requests may take. */
static size_t fetchers_per_leader(const struct kl_replica_manager *replicas,
                                  const struct kl_config *config)
{
    size_t count = (size_t)kl_config_int(config, KL_SET_NUM_REPLICA_FETCHERS);
    if (kl_config_is_set(config, KL_SET_NUM_REPLICA_FETCHERS)) {
        return count;
    }
    const size_t response_bytes =
        (size_t)kl_config_int(config, KL_SET_REPLICA_FETCH_RESPONSE_MAX_BYTES);
    const size_t by_memory = kl_config_budget_bytes(config) / KL_MAX(response_bytes, KL_MIB);
    const size_t total = KL_MIN(replicas->options.processor_count, by_memory);
    const size_t leaders = KL_MAX(replicas->table->image->brokers.count, 2) - 1;
    const size_t per_ip = (size_t)kl_config_int(config, KL_SET_MAX_CONNECTIONS_PER_IP);
    count = KL_MIN(count, KL_MIN(total / leaders, per_ip / PER_IP_DIVISOR));
    return KL_MAX(count, 1);
}

static struct kl_fetcher_handle *find_or_create(struct kl_fetcher_manager *manager,
                                                enum kl_fetcher_kind kind, int32_t leader_id,
                                                size_t slot,
                                                const struct kl_node_endpoint *endpoint)
{
    KL_EACH(known, manager->handles) {
        if ((*known)->kind == kind && (*known)->leader_id == leader_id && (*known)->slot == slot &&
            (*known)->port == endpoint->port && kl_str_equal((*known)->host, endpoint->host)) {
            return *known;
        }
    }
    const size_t processor_index = choose_processor(manager);
    struct kl_loop *loop = manager->replicas->options.processors[processor_index];
    manager->fetcher_counts[processor_index]++;
    struct kl_fetcher_handle *handle = kl_alloc(sizeof(*handle));
    *handle = (struct kl_fetcher_handle){
        .fetcher = kl_fetcher_new(manager->replicas, loop, kind, leader_id, endpoint),
        .kind = kind,
        .leader_id = leader_id,
        .slot = slot,
        .processor_index = processor_index,
        .host = kl_str_dup(endpoint->host),
        .port = endpoint->port,
    };
    KL_VEC_PUSH(&manager->handles, handle);
    return handle;
}

static struct kl_fetcher_handle *choose_fetcher(struct kl_fetcher_manager *manager,
                                                const struct kl_partition *partition,
                                                enum kl_fetcher_kind kind)
{
    struct kl_replica_manager *replicas = manager->replicas;
    const int32_t leader_id = partition->assignment.leader_id;
    const struct kl_node_image *leader = kl_image_broker(replicas->table->image, leader_id);
    if (!partition->log || partition->is_removed || partition->is_offline || !leader ||
        leader_id == replicas->node_id ||
        (partition->is_disk_stalled && !partition->assignment.is_in_isr) ||
        (partition->is_repairing && kl_log_first_damaged_offset(partition->log) >= 0)) {
        return NULL;
    }
    const struct kl_config *config = kl_rcu_read(replicas->options.config);
    const char *listener = kl_config_node(config)->inter_broker_listener->name;
    const struct kl_node_endpoint *endpoint = kl_node_image_endpoint(leader, kl_str_from(listener));
    if (!endpoint) {
        KL_LOG_LIMITED(REPLICA, ERROR, "cannot replicate from broker %d: it has no listener %s",
                       leader_id, listener);
        return NULL;
    }
    if (kind == KL_FETCHER_OF_WATERMARKS) {
        const bool is_needed = kl_config_text(config, KL_SET_REPLICA_SELECTOR_CLASS) &&
                               kl_table_peer(replicas->table, leader_id)->is_klamm;
        return is_needed ? find_or_create(manager, kind, leader_id, 0, endpoint) : NULL;
    }
    const size_t spread = kl_hash(kl_str_bytes(partition->topic)) + (size_t)partition->index;
    const size_t slot = spread % fetchers_per_leader(replicas, config);
    return find_or_create(manager, kind, leader_id, slot, endpoint);
}

static void queue_command(struct kl_fetcher_handle *handle, struct kl_partition *partition,
                          int32_t epoch)
{
    kl_partition_retain(partition);
    KL_VEC_PUSH(&handle->commands.items, (struct kl_fetcher_command){ partition, epoch });
}

void kl_fetcher_manager_update(struct kl_fetcher_manager *manager, struct kl_partition *partition)
{
    const int32_t epoch = partition->assignment.leader_epoch;
    for (enum kl_fetcher_kind kind = 0; kind < KL_FETCHER_KIND_COUNT; kind++) {
        struct kl_fetcher_handle *old_handle = partition->fetchers[kind];
        struct kl_fetcher_handle *handle = choose_fetcher(manager, partition, kind);
        if (old_handle && old_handle != handle) {
            old_handle->partition_count--;
            queue_command(old_handle, partition, KL_FETCHER_REMOVE);
        }
        if (handle && (old_handle != handle || epoch != partition->fetcher_epoch)) {
            handle->partition_count += old_handle != handle;
            queue_command(handle, partition, epoch);
        }
        partition->fetchers[kind] = handle;
    }
    partition->fetcher_epoch = epoch;
}

void kl_fetcher_manager_flush(struct kl_fetcher_manager *manager)
{
    size_t kept = 0;
    KL_EACH(slot, manager->handles) {
        struct kl_fetcher_handle *handle = *slot;
        handle->commands.is_last = handle->partition_count == 0;
        if (handle->commands.items.count > 0) {
            kl_fetcher_send_commands(handle->fetcher, &handle->commands);
        }
        if (handle->partition_count > 0) {
            manager->handles.items[kept++] = handle;
        } else {
            manager->fetcher_counts[handle->processor_index]--;
            kl_str_free(handle->host);
            free(handle);
        }
    }
    manager->handles.count = kept;
}
