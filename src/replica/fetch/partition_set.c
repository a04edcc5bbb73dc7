/* Maintains the partitions of a fetch or a fetch session, and tracks which of them have changed. */
#include "fetch/partition_set.h"

#include "klamm/base/alloc.h"

/* The memory accounted to an entry and a topic, including their hash table slots. The tables are
 * rarely less than half full. */
#define ENTRY_COST_BYTES (sizeof(struct kl_fetch_entry) + 64)
#define TOPIC_COST_BYTES (sizeof(struct kl_fetch_topic) + 320)

static bool on_change(struct kl_partition_listener *listener, unsigned changes,
                      int64_t truncated_to)
{
    (void)truncated_to;
    struct kl_fetch_entry *entry = KL_CONTAINER_OF(listener, struct kl_fetch_entry, listener);
    struct kl_fetch_set *set = entry->topic->set;

    pthread_mutex_lock(&set->mutex);
    if (!kl_list_is_linked(&entry->changed_link)) {
        kl_list_push_back(&set->changed, &entry->changed_link);
    }
    /* If this change does not wake the fetch, keep listening for one that does. */
    const bool can_wait = set->waiter && (changes & set->waking_changes) == 0;
    if (set->waiter && !can_wait) {
        kl_wakeup_signal(set->waiter);
    }
    pthread_mutex_unlock(&set->mutex);
    return can_wait;
}

static void init_set(struct kl_fetch_set *set)
{
    *set = (struct kl_fetch_set){ .mutex = PTHREAD_MUTEX_INITIALIZER, .size_bytes = sizeof(*set) };
    kl_list_init(&set->active);
    kl_list_init(&set->changed);
}

static void init_entry(struct kl_fetch_entry *entry, struct kl_fetch_topic *topic, int32_t index)
{
    *entry = (struct kl_fetch_entry){
        .topic = topic,
        .index = index,
        .seen_high_watermark = -1,
        .seen_log_start_offset = -1,
        .listener.on_change = on_change,
    };
    kl_list_init(&entry->listener.link);
    kl_list_init(&entry->changed_link);
    kl_list_init(&entry->active_link);
    topic->set->entry_count++;
}

void kl_fetch_entry_activate(struct kl_fetch_entry *entry)
{
    if (!kl_list_is_linked(&entry->active_link)) {
        kl_list_push_back(&entry->topic->set->active, &entry->active_link);
    }
}

static void set_position(struct kl_fetch_entry *entry,
                         const struct kl_fetch_request_partition *wanted)
{
    entry->position = (struct kl_fetch_position){
        .offset = wanted->fetch_offset,
        .log_start_offset = wanted->log_start_offset,
        .leader_epoch = KL_MAX(wanted->current_leader_epoch, -1),
        .last_fetched_epoch = wanted->last_fetched_epoch,
        .max_bytes = KL_MAX(wanted->partition_max_bytes, 0),
        .is_disk_full = wanted->klamm_is_disk_full,
    };
    kl_fetch_entry_activate(entry);
}

void kl_fetch_entry_bind(struct kl_fetch_entry *entry, struct kl_partition *partition)
{
    if (entry->partition == partition) {
        return;
    }
    kl_cold_read_drop(&entry->cold_read);
    if (entry->has_listened) {
        kl_partition_remove_listener(entry->partition, &entry->listener);
        entry->has_listened = false;
    }
    if (entry->partition) {
        kl_partition_release(entry->partition);
    }
    entry->partition = partition;
    if (partition) {
        kl_partition_retain(partition);
    }
}

void kl_fetch_entry_read(struct kl_fetch_entry *entry, const struct kl_fetch_limits *limits)
{
    const struct kl_fetch_set *set = entry->topic->set;
    const struct kl_partition_fetch request = {
        .params = &set->params,
        .position = &entry->position,
        .session_id = set->slot.id,
        .arrived_ns = set->arrived_ns,
        .listener = &entry->listener,
        .cold_read = &entry->cold_read,
        .result = entry->result,
    };
    kl_partition_fetch(entry->partition, &request, limits);
    entry->has_listened |=
        limits->listen || entry->result->is_opening || entry->result->is_loading_remote;
}

struct kl_fetch_set *kl_fetch_set_transient(const struct kl_fetch_request *request,
                                            struct kl_arena *arena)
{
    struct kl_fetch_set *set = kl_arena_alloc(arena, sizeof(*set));
    init_set(set);
    KL_EACH(wanted, request->topics) {
        if (wanted->partitions.count == 0) {
            continue;
        }
        struct kl_fetch_topic *topic = kl_arena_alloc(arena, sizeof(*topic));
        *topic =
            (struct kl_fetch_topic){ .set = set, .name = wanted->topic, .id = wanted->topic_id };
        struct kl_fetch_entry *entry =
            kl_arena_alloc(arena, wanted->partitions.count * sizeof(*entry));
        KL_EACH(partition, wanted->partitions) {
            init_entry(entry, topic, partition->partition);
            set_position(entry++, partition);
        }
    }
    return set;
}

struct kl_fetch_set *kl_fetch_session_new(void)
{
    struct kl_fetch_set *set = kl_alloc(sizeof(*set));
    init_set(set);
    return set;
}

size_t kl_fetch_session_estimate(const struct kl_fetch_request *request)
{
    size_t size_bytes = sizeof(struct kl_fetch_set);
    KL_EACH(topic, request->topics) {
        size_bytes +=
            TOPIC_COST_BYTES + topic->topic.size + (topic->partitions.count * ENTRY_COST_BYTES);
    }
    return size_bytes;
}

static struct kl_bytes topic_key(const struct kl_fetch_set *set, struct kl_str name,
                                 const struct kl_uuid *id)
{
    return set->slot.uses_topic_ids ? KL_BYTES_OF(*id) : kl_str_bytes(name);
}

static struct kl_fetch_topic *find_or_add_topic(struct kl_fetch_set *set,
                                                const struct kl_fetch_request_topic *wanted)
{
    struct kl_fetch_topic *topic =
        kl_map_get(&set->topics, topic_key(set, wanted->topic, &wanted->topic_id));
    if (!topic) {
        topic = kl_alloc(sizeof(*topic));
        *topic = (struct kl_fetch_topic){
            .set = set,
            .name = kl_str_dup(wanted->topic),
            .id = wanted->topic_id,
        };
        kl_map_put(&set->topics, topic_key(set, topic->name, &topic->id), topic);
        set->size_bytes += TOPIC_COST_BYTES + topic->name.size;
    }
    return topic;
}

static struct kl_fetch_entry *find_or_add_entry(struct kl_fetch_topic *topic, int32_t index)
{
    struct kl_fetch_entry *entry = kl_map_get(&topic->entries, KL_BYTES_OF(index));
    if (!entry) {
        entry = kl_alloc(sizeof(*entry));
        init_entry(entry, topic, index);
        kl_map_put(&topic->entries, KL_BYTES_OF(entry->index), entry);
        topic->set->size_bytes += ENTRY_COST_BYTES;
    }
    return entry;
}

/* The entry must already be removed from its topic's map, unless the caller frees that map next. */
static void free_entry(struct kl_fetch_entry *entry)
{
    struct kl_fetch_set *set = entry->topic->set;
    kl_fetch_entry_bind(entry, NULL);
    pthread_mutex_lock(&set->mutex);
    kl_list_remove(&entry->changed_link);
    pthread_mutex_unlock(&set->mutex);
    kl_list_remove(&entry->active_link);
    set->entry_count--;
    set->size_bytes -= ENTRY_COST_BYTES;
    free(entry);
}

static void drop_topic(struct kl_fetch_set *set, struct kl_fetch_topic *topic)
{
    KL_MAP_EACH(struct kl_fetch_entry, entry, &topic->entries) {
        free_entry(entry);
    }
    kl_map_fini(&topic->entries);
    kl_map_remove(&set->topics, topic_key(set, topic->name, &topic->id));
    set->size_bytes -= TOPIC_COST_BYTES + topic->name.size;
    kl_str_free(topic->name);
    free(topic);
}

void kl_fetch_session_destroy(struct kl_session_slot *slot)
{
    struct kl_fetch_set *set = KL_CONTAINER_OF(slot, struct kl_fetch_set, slot);
    KL_MAP_EACH(struct kl_fetch_topic, topic, &set->topics) {
        drop_topic(set, topic);
    }
    kl_map_fini(&set->topics);
    pthread_mutex_destroy(&set->mutex);
    free(set);
}

static void forget(struct kl_fetch_set *set, const struct kl_fetch_request_forgotten_topic *gone)
{
    struct kl_fetch_topic *topic =
        kl_map_get(&set->topics, topic_key(set, gone->topic, &gone->topic_id));
    if (!topic) {
        return;
    }
    KL_EACH(index, gone->partitions) {
        struct kl_fetch_entry *entry = kl_map_remove(&topic->entries, KL_BYTES_OF(*index));
        if (entry) {
            free_entry(entry);
        }
    }
    if (topic->entries.count == 0) {
        drop_topic(set, topic);
    }
}

void kl_fetch_session_update(struct kl_fetch_set *set, const struct kl_fetch_request *request)
{
    KL_EACH(wanted, request->topics) {
        struct kl_fetch_topic *topic =
            wanted->partitions.count ? find_or_add_topic(set, wanted) : NULL;
        KL_EACH(partition, wanted->partitions) {
            set_position(find_or_add_entry(topic, partition->partition), partition);
        }
    }
}

void kl_fetch_session_forget(struct kl_fetch_set *set, const struct kl_fetch_request *request)
{
    KL_EACH(gone, request->forgotten_topics_data) {
        forget(set, gone);
    }
}

static bool has_same_params(const struct kl_fetch_params *a, const struct kl_fetch_params *b)
{
    return a->replica_id == b->replica_id && a->broker_epoch == b->broker_epoch &&
           a->is_read_committed == b->is_read_committed && a->needs_leader == b->needs_leader &&
           a->rack == b->rack && a->wants_no_records == b->wants_no_records;
}

void kl_fetch_set_update_params(struct kl_fetch_set *set, const struct kl_fetch_params *params)
{
    if (!has_same_params(&set->params, params)) {
        KL_MAP_EACH(struct kl_fetch_topic, topic, &set->topics) {
            KL_MAP_EACH(struct kl_fetch_entry, entry, &topic->entries) {
                kl_fetch_entry_activate(entry);
            }
        }
    }
    set->params = *params;
}

void kl_fetch_set_collect(struct kl_fetch_set *set, struct kl_wakeup *waiter)
{
    const bool ignores_commits = set->params.replica_id >= 0 && !set->params.wants_high_watermark;

    pthread_mutex_lock(&set->mutex);
    for (struct kl_list *link; (link = kl_list_pop_front(&set->changed)) != NULL;) {
        kl_fetch_entry_activate(KL_CONTAINER_OF(link, struct kl_fetch_entry, changed_link));
    }
    set->waiter = waiter;
    set->waking_changes = ignores_commits ? ~(unsigned)KL_CHANGE_COMMITTED : ~0U;
    pthread_mutex_unlock(&set->mutex);
}
