/* Converts between a Streams group's tasks and the entries of an assignment set. */
#include "streams/tasks.h"

#include "klamm/base/endian.h"

/* In an entry's topic id, byte 0 is the role. The subtopology's number follows, big-endian, so a
 * set is sorted by role, subtopology and partition. */
#define NUMBER_POSITION 1

struct kl_subtopology_id {
    struct kl_str name;
    uint32_t number;
};

uint32_t kl_subtopology_ids_find(const struct kl_subtopology_ids *ids, struct kl_str id)
{
    const struct kl_subtopology_id *entry = kl_map_get(&ids->by_name, kl_str_bytes(id));
    return entry ? entry->number : KL_NO_SUBTOPOLOGY;
}

uint32_t kl_subtopology_ids_add(struct kl_subtopology_ids *ids, struct kl_str id)
{
    const uint32_t known = kl_subtopology_ids_find(ids, id);
    if (known != KL_NO_SUBTOPOLOGY) {
        return known;
    }
    struct kl_subtopology_id *entry = KL_NEW(struct kl_subtopology_id);
    *entry = (struct kl_subtopology_id){ kl_str_dup(id), (uint32_t)ids->by_number.count };
    KL_VEC_PUSH(&ids->by_number, entry);
    kl_map_put(&ids->by_name, kl_str_bytes(entry->name), entry);
    ids->size_bytes += id.size + 128;
    return entry->number;
}

void kl_subtopology_ids_fini(struct kl_subtopology_ids *ids)
{
    KL_EACH(entry, ids->by_number) {
        kl_str_free((*entry)->name);
        free(*entry);
    }
    KL_VEC_FINI(&ids->by_number);
    kl_map_fini(&ids->by_name);
    ids->size_bytes = 0;
}

struct kl_assigned_partition kl_task_entry(enum kl_task_role role, uint32_t subtopology,
                                           int32_t partition)
{
    struct kl_assigned_partition entry = { .topic_id.bytes = { (uint8_t)role },
                                           .partition = partition };
    kl_store_i32(entry.topic_id.bytes + NUMBER_POSITION, (int32_t)subtopology);
    return entry;
}

enum kl_task_role kl_task_role(const struct kl_assigned_partition *entry)
{
    return (enum kl_task_role)entry->topic_id.bytes[0];
}

struct kl_str kl_task_subtopology_id(const struct kl_subtopology_ids *ids,
                                     const struct kl_assigned_partition *entry)
{
    return ids->by_number.items[kl_load_i32(entry->topic_id.bytes + NUMBER_POSITION)]->name;
}

struct kl_assigned_partition kl_task_as(const struct kl_assigned_partition *entry,
                                        enum kl_task_role role)
{
    struct kl_assigned_partition other = *entry;
    other.topic_id.bytes[0] = (uint8_t)role;
    return other;
}

bool kl_tasks_next_run(const struct kl_subtopology_ids *ids, struct kl_assignment_set *rest,
                       struct kl_arena *arena, struct kl_task_run *run)
{
    const struct kl_assigned_partition *first = rest->items;
    struct kl_assignment_topic topic;
    if (!kl_assignment_set_next_topic(rest, arena, &topic)) {
        return false;
    }
    *run = (struct kl_task_run){
        .role = kl_task_role(first),
        .subtopology_id = kl_arena_str(arena, kl_task_subtopology_id(ids, first)),
        .partitions = topic.partitions,
        .epochs = topic.epochs,
    };
    return true;
}
