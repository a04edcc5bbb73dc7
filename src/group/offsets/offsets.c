/* Applies offset records and transaction markers to the offsets held in memory. */
#include "offsets/offsets.h"

#include "offsets/offsets_internal.h"
#include "records.h"

/* A transaction that has at least one pending offset. */
struct transaction {
    int64_t producer_id;
    struct kl_list pending;
};

struct pending_offset {
    struct kl_offset offset;
    struct transaction *transaction;
    struct kl_partition_offsets *partition;
    struct kl_list in_transaction;
    struct kl_list in_partition;
};

static void offset_fini(struct kl_group_shard *shard, struct kl_offset *offset)
{
    kl_str_free(offset->value.metadata);
    kl_group_charge(shard, &offset->charged_bytes, 0);
}

/* Stores a copy of value in *offset, and charges for its metadata plus holder_bytes. */
static void offset_set(struct kl_group_shard *shard, struct kl_offset *offset,
                       const struct kl_offset_commit_value *value, uint64_t sequence,
                       size_t holder_bytes)
{
    struct kl_str metadata = offset->value.metadata;
    kl_group_set_str(&metadata, value->metadata.size > 0 ? value->metadata : KL_STR_NULL);
    offset->value = *value;
    offset->value.metadata = metadata;
    offset->sequence = sequence;
    kl_group_charge(shard, &offset->charged_bytes, holder_bytes + metadata.size);
}

struct kl_partition_offsets *kl_offsets_find(const struct kl_group *group, struct kl_str topic,
                                             int32_t partition)
{
    const struct kl_topic_offsets *offsets =
        group ? kl_map_get(&group->topics, kl_str_bytes(topic)) : NULL;
    return offsets ? kl_map_get(&offsets->partitions, KL_BYTES_OF(partition)) : NULL;
}

static struct kl_partition_offsets *find_or_create_partition(struct kl_group *group,
                                                             struct kl_str name, int32_t index)
{
    struct kl_topic_offsets *topic = kl_map_get(&group->topics, kl_str_bytes(name));
    if (!topic) {
        topic = KL_NEW(struct kl_topic_offsets);
        topic->group = group;
        topic->name = kl_str_dup(name);
        kl_map_put(&group->topics, kl_str_bytes(topic->name), topic);
        kl_group_charge(group->shard, &topic->charged_bytes, sizeof(*topic) + name.size + 256);
    }
    struct kl_partition_offsets *partition = kl_map_get(&topic->partitions, KL_BYTES_OF(index));
    if (!partition) {
        partition = KL_NEW(struct kl_partition_offsets);
        partition->topic = topic;
        partition->index = index;
        kl_list_init(&partition->pending);
        kl_map_put(&topic->partitions, KL_BYTES_OF(partition->index), partition);
        /* Charge for the group id too: deleting the group buffers one tombstone per partition, each
         * containing the id, in a single event. */
        kl_group_charge(group->shard, &partition->charged_bytes,
                        sizeof(*partition) + group->id.size);
    }
    return partition;
}

/* Also frees the transaction if this was its last pending offset. */
static void pending_free(struct kl_group_shard *shard, struct pending_offset *pending)
{
    struct transaction *transaction = pending->transaction;
    kl_list_remove(&pending->in_partition);
    kl_list_remove(&pending->in_transaction);
    offset_fini(shard, &pending->offset);
    free(pending);
    if (kl_list_is_empty(&transaction->pending)) {
        kl_map_remove(&shard->transactions, KL_BYTES_OF(transaction->producer_id));
        free(transaction);
    }
}

static void partition_free(struct kl_partition_offsets *partition)
{
    struct kl_group_shard *shard = partition->topic->group->shard;
    KL_LIST_EACH(link, &partition->pending) {
        pending_free(shard, KL_CONTAINER_OF(link, struct pending_offset, in_partition));
    }
    kl_map_remove(&partition->topic->partitions, KL_BYTES_OF(partition->index));
    offset_fini(shard, &partition->committed);
    kl_group_charge(shard, &partition->charged_bytes, 0);
    free(partition);
}

static void topic_free(struct kl_topic_offsets *topic)
{
    KL_MAP_EACH(struct kl_partition_offsets, partition, &topic->partitions) {
        partition_free(partition);
    }
    kl_map_fini(&topic->partitions);
    kl_map_remove(&topic->group->topics, kl_str_bytes(topic->name));
    kl_group_charge(topic->group->shard, &topic->charged_bytes, 0);
    kl_str_free(topic->name);
    free(topic);
}

static void partition_remove(struct kl_partition_offsets *partition)
{
    if (partition->topic->partitions.count == 1) {
        topic_free(partition->topic);
    } else {
        partition_free(partition);
    }
}

static struct pending_offset *find_or_create_pending(struct kl_group_shard *shard,
                                                     struct kl_partition_offsets *partition,
                                                     int64_t producer_id)
{
    struct transaction *transaction = kl_map_get(&shard->transactions, KL_BYTES_OF(producer_id));
    if (!transaction) {
        transaction = KL_NEW(struct transaction);
        transaction->producer_id = producer_id;
        kl_list_init(&transaction->pending);
        kl_map_put(&shard->transactions, KL_BYTES_OF(transaction->producer_id), transaction);
    }
    KL_LIST_EACH(link, &partition->pending) {
        struct pending_offset *pending = KL_CONTAINER_OF(link, struct pending_offset, in_partition);
        if (pending->transaction == transaction) {
            return pending;
        }
    }
    struct pending_offset *pending = KL_NEW(struct pending_offset);
    pending->transaction = transaction;
    pending->partition = partition;
    kl_list_push_back(&transaction->pending, &pending->in_transaction);
    kl_list_push_back(&partition->pending, &pending->in_partition);
    return pending;
}

void kl_offsets_replay(struct kl_group_shard *shard, const struct kl_offset_commit_key *key,
                       const struct kl_offset_commit_value *value, int64_t producer_id)
{
    if (!value) {
        struct kl_partition_offsets *partition =
            kl_offsets_find(kl_group_find(shard, key->group), key->topic, key->partition);
        if (partition) {
            partition_remove(partition);
        }
        return;
    }
    struct kl_partition_offsets *partition = find_or_create_partition(
        kl_group_find_or_create(shard, key->group), key->topic, key->partition);
    const uint64_t sequence = ++shard->offsets_replayed;
    if (producer_id < 0) {
        partition->is_committed = true;
        offset_set(shard, &partition->committed, value, sequence, 0);
    } else {
        struct pending_offset *pending = find_or_create_pending(shard, partition, producer_id);
        offset_set(shard, &pending->offset, value, sequence, sizeof(*pending));
    }
}

static void complete_pending(struct kl_group_shard *shard, struct pending_offset *pending,
                             bool is_commit)
{
    struct kl_partition_offsets *partition = pending->partition;
    /* The record with the higher log offset wins, whichever was committed first,
     * because that is the record that compaction keeps. */
    if (is_commit && pending->offset.sequence > partition->committed.sequence) {
        partition->is_committed = true;
        offset_set(shard, &partition->committed, &pending->offset.value, pending->offset.sequence,
                   0);
    }
    pending_free(shard, pending);
    if (!partition->is_committed && !kl_offsets_are_pending(partition)) {
        partition_remove(partition);
    }
}

void kl_offsets_replay_marker(void *state, int64_t producer_id, bool is_commit)
{
    struct kl_group_shard *shard = state;
    for (struct transaction *transaction;
         (transaction = kl_map_get(&shard->transactions, KL_BYTES_OF(producer_id))) != NULL;) {
        complete_pending(
            shard,
            KL_CONTAINER_OF(transaction->pending.next, struct pending_offset, in_transaction),
            is_commit);
    }
}

size_t kl_offsets_delete_if(struct kl_coordinator_context *context, struct kl_group *group,
                            bool (*should_delete)(void *arg, const struct kl_partition_offsets *),
                            void *arg)
{
    /* Collect the keys first, because replaying a tombstone frees entries of the maps being
     * iterated. A key's topic name stays valid until the tombstone of the topic's last partition
     * has been encoded. */
    KL_VEC(struct kl_offset_commit_key) keys = { 0 };
    KL_MAP_EACH(struct kl_topic_offsets, topic, &group->topics) {
        KL_MAP_EACH(struct kl_partition_offsets, partition, &topic->partitions) {
            if (!should_delete || should_delete(arg, partition)) {
                KL_VEC_PUSH(&keys, (struct kl_offset_commit_key){ .group = group->id,
                                                                  .topic = topic->name,
                                                                  .partition = partition->index });
            }
        }
    }
    size_t deleted = 0;
    KL_EACH(key, keys) {
        deleted += kl_group_write_tombstone(context, KL_OFFSET_COMMIT_KEY, key);
    }
    KL_VEC_FINI(&keys);
    return deleted;
}

void kl_offsets_delete_all(struct kl_coordinator_context *context, struct kl_group *group)
{
    kl_offsets_delete_if(context, group, NULL, NULL);
}

void kl_offsets_clear(struct kl_group *group)
{
    KL_MAP_EACH(struct kl_topic_offsets, topic, &group->topics) {
        topic_free(topic);
    }
    kl_map_fini(&group->topics);
}

void kl_offsets_visit(const struct kl_group *group, const struct kl_group_visitor *visitor)
{
    KL_MAP_EACH(struct kl_topic_offsets, topic, &group->topics) {
        KL_MAP_EACH(struct kl_partition_offsets, partition, &topic->partitions) {
            if (partition->is_committed && visitor->on_commit) {
                visitor->on_commit(visitor->arg, topic->name, partition->index,
                                   &partition->committed.value);
            } else if (partition->is_committed) {
                visitor->on_offset(visitor->arg, topic->name, partition->index,
                                   partition->committed.value.offset);
            }
        }
    }
}
