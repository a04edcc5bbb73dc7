/* Implements a share coordinator shard's state: replaying records, deleting the state of deleted
 * topics, and finding the records that are no longer needed. */
#include "coordinator/batches.h"
#include "coordinator/shard_internal.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"

/* Limits what one prune call writes, in snapshots plus their batches, so that it does not hold up
 * the loop. */
#define MAX_PRUNE_ITEMS 2000

static struct kl_bytes map_key_of(const struct kl_share_key *key, struct kl_arena *scratch)
{
    const size_t prefix_size = sizeof(key->topic_id) + sizeof(key->partition);
    uint8_t *data = kl_arena_alloc(scratch, prefix_size + key->group_id.size);
    memcpy(data, &key->topic_id, sizeof(key->topic_id));
    memcpy(data + sizeof(key->topic_id), &key->partition, sizeof(key->partition));
    if (key->group_id.size > 0) {
        memcpy(data + prefix_size, key->group_id.data, key->group_id.size);
    }
    return (struct kl_bytes){ data, prefix_size + key->group_id.size };
}

struct kl_share_entry *kl_share_entry_find(const struct kl_share_shard *shard,
                                           const struct kl_share_key *key, struct kl_arena *scratch)
{
    return kl_map_get(&shard->entries, map_key_of(key, scratch));
}

static struct kl_share_entry *entry_of(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_share_entry, link);
}

static void charge(const struct kl_share_shard *shard, int64_t bytes)
{
    if (bytes != 0) {
        atomic_fetch_add(&shard->memory->used_bytes, bytes);
    }
}

/* Replaces the entry's batches with a copy of batches. */
static void set_batches(const struct kl_share_shard *shard, struct kl_share_entry *entry,
                        struct kl_state_batches batches)
{
    struct kl_state_batches *own = &entry->snapshot.state.batches;
    const size_t item_size = sizeof(*batches.items);
    charge(shard, ((int64_t)batches.count - (int64_t)own->count) * (int64_t)item_size);
    free(own->items);
    own->items = batches.count > 0 ? kl_memdup(batches.items, batches.count * item_size) : NULL;
    own->count = batches.count;
}

static struct kl_share_entry *add_entry(struct kl_share_shard *shard,
                                        const struct kl_share_key *key, struct kl_bytes map_key)
{
    struct kl_share_entry *entry = kl_calloc(1, sizeof(*entry) + map_key.size);
    memcpy(entry->map_key, map_key.data, map_key.size);
    entry->map_key_size = map_key.size;
    entry->snapshot.key = *key;
    entry->snapshot.key.group_id.data =
        (const char *)entry->map_key + map_key.size - key->group_id.size;
    kl_list_init(&entry->link);
    kl_map_put(&shard->entries, (struct kl_bytes){ entry->map_key, map_key.size }, entry);
    charge(shard, (int64_t)(sizeof(*entry) + map_key.size));
    return entry;
}

static void remove_entry(struct kl_share_shard *shard, struct kl_share_entry *entry)
{
    set_batches(shard, entry, (struct kl_state_batches){ 0 });
    charge(shard, -(int64_t)(sizeof(*entry) + entry->map_key_size));
    kl_map_remove(&shard->entries, (struct kl_bytes){ entry->map_key, entry->map_key_size });
    kl_list_remove(&entry->link);
    free(entry);
}

static void apply_snapshot(struct kl_share_shard *shard, struct kl_share_entry *entry,
                           const struct kl_share_record *record, int64_t offset,
                           struct kl_arena *scratch)
{
    struct kl_share_record snapshot = *record;
    snapshot.type = KL_SHARE_SNAPSHOT;
    snapshot.key = entry->snapshot.key;
    snapshot.state.batches = entry->snapshot.state.batches;
    entry->snapshot = snapshot;
    set_batches(
        shard, entry,
        kl_state_batches_normalize(record->state.batches, record->state.start_offset, scratch));
    entry->snapshot_offset = offset;
    entry->update_count = 0;
    kl_list_remove(&entry->link);
    kl_list_push_back(&shard->by_snapshot_offset, &entry->link);
}

static void apply_update(const struct kl_share_shard *shard, struct kl_share_entry *entry,
                         const struct kl_share_state *update, struct kl_arena *scratch)
{
    struct kl_share_state *state = &entry->snapshot.state;
    if (update->start_offset != -1) {
        state->start_offset = update->start_offset;
    }
    if (update->leader_epoch != -1) {
        state->leader_epoch = update->leader_epoch;
    }
    state->delivery_complete_count = update->delivery_complete_count;
    const struct kl_state_batches changes =
        kl_state_batches_normalize(update->batches, state->start_offset, scratch);
    set_batches(shard, entry,
                kl_state_batches_merge(state->batches, changes, state->start_offset, scratch));
    entry->update_count += entry->update_count < INT32_MAX;
}

static void apply(struct kl_share_shard *shard, const struct kl_share_record *record,
                  int64_t offset, struct kl_arena *scratch)
{
    const struct kl_bytes map_key = map_key_of(&record->key, scratch);
    struct kl_share_entry *entry = kl_map_get(&shard->entries, map_key);
    if (record->is_tombstone) {
        if (entry) {
            remove_entry(shard, entry);
        }
    } else if (!entry) {
        /* A pruned log can start with an update. It stands in for the snapshot, as in Kafka, until
         * the snapshot or tombstone that allowed the pruning is replayed. */
        apply_snapshot(shard, add_entry(shard, &record->key, map_key), record, offset, scratch);
    } else if (record->type == KL_SHARE_SNAPSHOT) {
        apply_snapshot(shard, entry, record, offset, scratch);
    } else {
        apply_update(shard, entry, &record->state, scratch);
    }
}

static enum kl_status replay(void *state, const struct kl_coordinator_record *stored,
                             struct kl_error *error)
{
    max_align_t first_block[64];
    struct kl_arena scratch;
    kl_arena_init(&scratch, first_block, sizeof(first_block));
    struct kl_share_record record;
    const enum kl_status status = kl_share_record_decode(stored, &scratch, &record, error);
    if (status == KL_OK) {
        apply(state, &record, stored->offset, &scratch);
    }
    kl_arena_fini(&scratch);
    return status == KL_NOT_FOUND ? KL_OK : status;
}

bool kl_share_entry_delete(struct kl_coordinator_context *context,
                           const struct kl_share_entry *entry)
{
    const struct kl_share_record tombstone = {
        .type = KL_SHARE_SNAPSHOT,
        .key = entry->snapshot.key,
        .is_tombstone = true,
    };
    return kl_share_record_write(context, &tombstone);
}

int32_t kl_share_entry_next_snapshot_epoch(const struct kl_share_entry *entry)
{
    return entry->snapshot.snapshot_epoch < INT32_MAX ? entry->snapshot.snapshot_epoch + 1 : 0;
}

static void delete_states_of_deleted_topics(struct kl_coordinator_context *context)
{
    struct kl_share_shard *shard = context->state;
    KL_LIST_EACH(link, &shard->by_snapshot_offset) {
        if (!kl_image_topic_by_id(context->image, entry_of(link)->snapshot.key.topic_id)) {
            kl_share_entry_delete(context, entry_of(link));
        }
    }
}

static void note_deletion(void *has_deletion, const void *before, const void *after)
{
    *(bool *)has_deletion |= before && !after;
}

static void on_topics_changed(struct kl_coordinator_context *context,
                              const struct kl_image *old_image)
{
    bool has_deletion = false;
    kl_tree_diff(&old_image->topics_by_id, &context->image->topics_by_id, note_deletion,
                 &has_deletion);
    if (has_deletion) {
        delete_states_of_deleted_topics(context);
    }
}

/* Whether the oldest snapshot is due to be written again. That is worth it only while most of the
 * records that it keeps in the log are obsolete, so an idle shard stops writing. A timestamp in the
 * future comes from a clock that was wrong, and must not stop the pruning. */
static bool is_snapshot_due(const struct kl_coordinator_context *context,
                            const struct kl_share_entry *oldest)
{
    const struct kl_share_shard *shard = context->state;
    const int64_t interval_ms = kl_config_long(
        context->config, KL_SET_SHARE_COORDINATOR_COLD_PARTITION_SNAPSHOT_INTERVAL_MS);
    const int64_t written_ms = oldest->snapshot.written_ms;
    return context->next_offset - oldest->snapshot_offset > 2 * (int64_t)shard->entries.count &&
           (written_ms <= context->wall_ms - interval_ms || written_ms > context->wall_ms);
}

void kl_share_shard_prune(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_share_prune_call *call = KL_CONTAINER_OF(op, struct kl_share_prune_call, op);
    const struct kl_share_shard *shard = context->state;
    const struct kl_list *entries = &shard->by_snapshot_offset;
    size_t written_items = 0;
    while (!kl_list_is_empty(entries) && written_items < MAX_PRUNE_ITEMS &&
           is_snapshot_due(context, entry_of(entries->next))) {
        struct kl_share_record snapshot = entry_of(entries->next)->snapshot;
        snapshot.snapshot_epoch = kl_share_entry_next_snapshot_epoch(entry_of(entries->next));
        snapshot.written_ms = context->wall_ms;
        if (!kl_share_record_write(context, &snapshot)) {
            break;
        }
        written_items += 1 + snapshot.state.batches.count;
    }
    call->is_unfinished = written_items >= MAX_PRUNE_ITEMS;
    call->needed_offset =
        kl_list_is_empty(entries) ? context->next_offset : entry_of(entries->next)->snapshot_offset;
    kl_context_answer(context, op);
}

struct visitor {
    void (*visit)(void *arg, const struct kl_share_key *key, const struct kl_share_state *state);
    void *arg;
};

static void visit_entry(void *arg, void *value)
{
    const struct visitor *visitor = arg;
    const struct kl_share_entry *entry = value;
    visitor->visit(visitor->arg, &entry->snapshot.key, &entry->snapshot.state);
}

void kl_share_shard_scan(const void *shard, struct kl_map_scan *scan,
                         void (*visit)(void *arg, const struct kl_share_key *key,
                                       const struct kl_share_state *state),
                         void *arg)
{
    kl_map_scan(&((const struct kl_share_shard *)shard)->entries, scan, visit_entry,
                &(struct visitor){ visit, arg });
}

static void *create(void *memory, struct kl_deadline_heap *timers)
{
    (void)timers;
    struct kl_share_shard *shard = KL_NEW(struct kl_share_shard);
    shard->memory = memory;
    kl_list_init(&shard->by_snapshot_offset);
    return shard;
}

static void destroy(void *state)
{
    struct kl_share_shard *shard = state;
    KL_LIST_EACH(link, &shard->by_snapshot_offset) {
        remove_entry(shard, entry_of(link));
    }
    kl_map_fini(&shard->entries);
    free(shard);
}

const struct kl_state_machine kl_share_state_machine = {
    .create = create,
    .destroy = destroy,
    .replay = replay,
    .activate = delete_states_of_deleted_topics,
    .on_topics_changed = on_topics_changed,
};
