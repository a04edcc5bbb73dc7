/* Builds the immutable table of hosted partitions, and looks up topics and partitions in it. */
#include "manager/table.h"
#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/map.h"
#include "klamm/base/rcu.h"
#include "klamm/metadata/features.h"
#include "manager/replica_manager.h"

KL_METRIC(rack_sent, "klamm_replication_sent_bytes_total", KL_COUNTER, .labels = { "peer_rack" },
          .help = "Record bytes sent to followers, by the follower's rack.");
KL_METRIC(rack_received, "klamm_replication_received_bytes_total", KL_COUNTER,
          .labels = { "peer_rack" },
          .help = "Record bytes fetched from leaders, by the leader's rack.");

static int compare_names(const void *a, const void *b)
{
    return kl_str_compare(((const struct kl_hosted_topic *)a)->name,
                          ((const struct kl_hosted_topic *)b)->name);
}

static int compare_ids(const void *a, const void *b)
{
    return memcmp(&((const struct kl_hosted_topic *)a)->id,
                  &((const struct kl_hosted_topic *)b)->id, sizeof(struct kl_uuid));
}

static int compare_peers(const void *a, const void *b)
{
    const int32_t left = ((const struct kl_peer_broker *)a)->id;
    const int32_t right = ((const struct kl_peer_broker *)b)->id;
    return (left > right) - (left < right);
}

uint64_t kl_rack_key(struct kl_str rack)
{
    return rack.size == 0 ? 0 : kl_hash(kl_str_bytes(rack)) | 1;
}

const struct kl_peer_broker *kl_table_peer(const struct kl_replica_table *table, int32_t id)
{
    return kl_tree_get(&table->peers, &(struct kl_peer_broker){ .id = id });
}

void kl_table_note_peer(const struct kl_replica_table *table, int32_t id,
                        enum kl_peer_contact contact, int64_t now_ms)
{
    /* heard_ms is the only field that changes after a table is published. */
    struct kl_peer_broker *peer = (struct kl_peer_broker *)kl_table_peer(table, id);
    /* Every loop reads this cache line, so write it at most once a millisecond. */
    if (peer && atomic_load_explicit(&peer->heard_ms[contact], memory_order_relaxed) < now_ms) {
        atomic_store_explicit(&peer->heard_ms[contact], now_ms, memory_order_relaxed);
    }
}

static void fini_peer(void *entry)
{
    struct kl_peer_broker *peer = entry;
    kl_series_release(peer->sent_bytes);
    kl_series_release(peer->received_bytes);
}

static void on_broker_changed(void *arg, const void *before, const void *after)
{
    struct kl_replica_table *table = arg;
    const struct kl_node_image *broker = after ? after : before;
    const struct kl_peer_broker *known = kl_table_peer(table, broker->id);
    if (!after) {
        kl_tree_remove(&table->peers, known);
        return;
    }
    const bool is_klamm = kl_node_is_klamm(broker);
    if (known && known->rack == kl_rack_key(broker->rack) && known->is_klamm == is_klamm) {
        return;
    }
    const struct kl_str rack = broker->rack.data ? broker->rack : KL_STR("");
    struct kl_peer_broker *peer = kl_tree_entry_new(sizeof(*peer), fini_peer);
    peer->id = broker->id;
    peer->rack = kl_rack_key(rack);
    peer->is_klamm = is_klamm;
    for (size_t contact = 0; contact < KL_PEER_CONTACT_COUNT; contact++) {
        atomic_init(&peer->heard_ms[contact], kl_monotonic_ms());
    }
    peer->sent_bytes = KL_SERIES(&rack_sent, rack);
    peer->received_bytes = KL_SERIES(&rack_received, rack);
    kl_tree_put(&table->peers, peer);
}

struct kl_replica_table *kl_table_new(void)
{
    struct kl_replica_table *table = KL_NEW(struct kl_replica_table);
    kl_ref_init(&table->ref);
    table->image = kl_image_new_empty();
    table->topics.compare = compare_names;
    table->topics_by_id.compare = compare_ids;
    table->peers.compare = compare_peers;
    return table;
}

struct kl_replica_table *kl_table_successor(const struct kl_replica_table *table,
                                            const struct kl_image *image)
{
    struct kl_replica_table *next = KL_NEW(struct kl_replica_table);
    kl_ref_init(&next->ref);
    next->image = kl_image_retain(image);
    next->topics = kl_tree_share(&table->topics);
    next->topics_by_id = kl_tree_share(&table->topics_by_id);
    next->peers = kl_tree_share(&table->peers);
    kl_tree_diff(&table->image->brokers, &image->brokers, on_broker_changed, next);
    return next;
}

void kl_table_retain(void *table)
{
    kl_ref_acquire(&((struct kl_replica_table *)table)->ref);
}

void kl_table_release(void *table)
{
    struct kl_replica_table *self = table;
    if (kl_ref_release(&self->ref)) {
        kl_tree_fini(&self->topics);
        kl_tree_fini(&self->topics_by_id);
        kl_tree_fini(&self->peers);
        kl_image_release(self->image);
        free(self);
    }
}

static void fini_topic(void *entry)
{
    struct kl_hosted_topic *topic = entry;
    for (size_t i = 0; i < topic->partition_count; i++) {
        if (topic->partitions[i]) {
            kl_partition_release(topic->partitions[i]);
        }
    }
    kl_str_free(topic->name);
}

struct kl_hosted_topic *kl_hosted_topic_new(const struct kl_topic_image *topic,
                                            const struct kl_hosted_topic *previous)
{
    const size_t count = topic->partitions.count;
    struct kl_hosted_topic *hosted =
        kl_tree_entry_new(sizeof(*hosted) + (count * sizeof(struct kl_partition *)), fini_topic);
    hosted->name = kl_str_dup(topic->name);
    hosted->id = topic->id;
    hosted->partition_count = count;
    if (!previous) {
        return hosted;
    }
    hosted->config = previous->config;
    for (size_t i = 0; i < KL_MIN(count, previous->partition_count); i++) {
        hosted->partitions[i] = previous->partitions[i];
        if (hosted->partitions[i]) {
            kl_partition_retain(hosted->partitions[i]);
        }
    }
    return hosted;
}

void kl_table_put(struct kl_replica_table *table, struct kl_hosted_topic *topic)
{
    kl_tree_entry_retain(topic);
    kl_tree_put(&table->topics, topic);
    kl_tree_put(&table->topics_by_id, topic);
}

void kl_table_remove(struct kl_replica_table *table, const struct kl_hosted_topic *topic)
{
    kl_tree_remove(&table->topics, topic);
    kl_tree_remove(&table->topics_by_id, topic);
}

void kl_table_visit(const struct kl_replica_table *table,
                    void (*visit)(void *arg, struct kl_partition *partition), void *arg)
{
    KL_TREE_EACH(struct kl_hosted_topic, topic, &table->topics) {
        for (size_t i = 0; i < topic->partition_count; i++) {
            if (topic->partitions[i]) {
                visit(arg, topic->partitions[i]);
            }
        }
    }
}

const struct kl_replica_table *kl_replica_manager_table(struct kl_replica_manager *replicas)
{
    return kl_rcu_read(replicas->tables);
}

static struct kl_found_topic found_here(const struct kl_hosted_topic *hosted)
{
    return (struct kl_found_topic){ KL_WIRE_NONE, hosted->name, hosted->partition_count, hosted };
}

static struct kl_found_topic found_elsewhere(const struct kl_topic_image *topic)
{
    return (struct kl_found_topic){ KL_WIRE_NONE, topic->name, topic->partitions.count, NULL };
}

struct kl_found_topic kl_table_topic(const struct kl_replica_table *table, struct kl_str name)
{
    const struct kl_hosted_topic probe = { .name = name };
    const struct kl_hosted_topic *hosted = kl_tree_get(&table->topics, &probe);
    if (hosted) {
        return found_here(hosted);
    }
    const struct kl_topic_image *topic = kl_image_topic(table->image, name);
    if (topic) {
        return found_elsewhere(topic);
    }
    return (struct kl_found_topic){ .error = KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION, .name = name };
}

struct kl_found_topic kl_table_topic_by_id(const struct kl_replica_table *table, struct kl_uuid id)
{
    const struct kl_hosted_topic probe = { .id = id };
    const struct kl_hosted_topic *hosted = kl_tree_get(&table->topics_by_id, &probe);
    if (hosted) {
        return found_here(hosted);
    }
    const struct kl_topic_image *topic = kl_image_topic_by_id(table->image, id);
    if (topic) {
        return found_elsewhere(topic);
    }
    return (struct kl_found_topic){ .error = KL_WIRE_UNKNOWN_TOPIC_ID };
}

struct kl_partition *kl_found_partition(const struct kl_found_topic *topic, int32_t index,
                                        enum kl_wire_error *error)
{
    struct kl_partition *partition = NULL;
    enum kl_wire_error outcome = topic->error;
    if (outcome == KL_WIRE_NONE) {
        if (index < 0 || (size_t)index >= topic->partition_count) {
            outcome = KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION;
        } else if (topic->hosted && topic->hosted->partitions[index]) {
            partition = topic->hosted->partitions[index];
        } else {
            outcome = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
        }
    }
    if (error) {
        *error = outcome;
    }
    return partition;
}

struct kl_partition *kl_replica_manager_find(struct kl_replica_manager *replicas,
                                             struct kl_str topic, int32_t index,
                                             enum kl_wire_error *error)
{
    const struct kl_found_topic found = kl_table_topic(kl_replica_manager_table(replicas), topic);
    return kl_found_partition(&found, index, error);
}

struct kl_partition *kl_replica_manager_find_by_id(struct kl_replica_manager *replicas,
                                                   struct kl_uuid topic_id, int32_t index,
                                                   enum kl_wire_error *error)
{
    const struct kl_found_topic found =
        kl_table_topic_by_id(kl_replica_manager_table(replicas), topic_id);
    return kl_found_partition(&found, index, error);
}
