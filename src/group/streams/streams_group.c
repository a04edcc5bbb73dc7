/* Maintains the in-memory state of a Streams group: its topology, processes and members' fields. */
#include "streams/internal_topics.h"
#include "streams/streams_group_internal.h"

const struct kl_topology *kl_streams_topology(const struct kl_coordinator_context *context,
                                              const struct kl_group *group)
{
    struct kl_streams_group *streams = kl_streams_of(group);
    if (streams->topology && streams->configured_offset != group->shard->topics_offset) {
        kl_topology_configure(streams->topology, context->image);
        streams->configured_offset = group->shard->topics_offset;
        streams->endpoint_epoch = -1;
    }
    return streams->topology;
}

int32_t kl_streams_validate_topology(const struct kl_coordinator_context *context,
                                     const struct kl_group *group)
{
    const struct kl_topology *topology = kl_streams_topology(context, group);
    return topology && topology->status == KL_STREAMS_NO_STATUS ? topology->stored->epoch : -1;
}

struct kl_assignment_configs
kl_streams_current_configs(const struct kl_coordinator_context *context,
                           const struct kl_group *group)
{
    return (struct kl_assignment_configs){
        .standby_count = kl_modern_setting(context, group, KL_GROUP_STREAMS_NUM_STANDBY_REPLICAS),
        .rack_aware_tags =
            kl_modern_setting_text(context, group, KL_GROUP_STREAMS_RACK_AWARE_ASSIGNMENT_TAGS),
    };
}

struct kl_str kl_streams_find_tag(kl_client_tags tags, struct kl_str key)
{
    KL_EACH(tag, tags) {
        if (kl_str_equal(tag->key, key)) {
            return tag->value;
        }
    }
    return KL_STR_NULL;
}

struct kl_str_array kl_streams_tag_keys(struct kl_assignment_configs configs,
                                        struct kl_arena *arena)
{
    struct kl_str_array keys = { 0 };
    for (struct kl_str key; kl_str_split(&configs.rack_aware_tags, ',', &key);) {
        if (kl_str_trim(key).size > 0) {
            *kl_str_push(arena, &keys) = kl_str_trim(key);
        }
    }
    return keys;
}

bool kl_streams_tags_equal(kl_client_tags a, kl_client_tags b)
{
    bool is_equal = a.count == b.count;
    for (size_t i = 0; is_equal && i < a.count; i++) {
        is_equal = kl_str_equal(a.items[i].key, b.items[i].key) &&
                   kl_str_equal(a.items[i].value, b.items[i].value);
    }
    return is_equal;
}

bool kl_streams_fields_equal(const struct kl_streams_fields *a, const struct kl_streams_fields *b)
{
    return a->topology_epoch == b->topology_epoch && kl_str_equal(a->process_id, b->process_id) &&
           !a->endpoint.host.data == !b->endpoint.host.data &&
           kl_str_equal(a->endpoint.host, b->endpoint.host) &&
           a->endpoint.port == b->endpoint.port && kl_streams_tags_equal(a->tags, b->tags);
}

size_t kl_streams_metadata_size(const struct kl_streams_metadata *metadata)
{
    const struct kl_streams_fields *own = &metadata->own;
    size_t size = kl_modern_metadata_size(&metadata->modern) + sizeof(*own) +
                  sizeof(struct kl_streams_process) + own->process_id.size +
                  own->endpoint.host.size;
    KL_EACH(tag, own->tags) {
        /* Each of the two strings is a separate allocation. */
        size += (3 * sizeof(*tag)) + tag->key.size + tag->value.size;
    }
    return size;
}

void kl_streams_charge(struct kl_group *group)
{
    struct kl_streams_group *streams = kl_streams_of(group);
    kl_group_charge(group->shard, &streams->charged_bytes,
                    sizeof(*streams) + streams->subtopology_ids.size_bytes +
                        streams->configs.rack_aware_tags.size + streams->shutdown_requester.size +
                        (streams->topology ? kl_topology_size(streams->topology) : 0));
}

static void leave_process(struct kl_streams_group *streams, struct kl_streams_member *member)
{
    struct kl_streams_process *process = member->process;
    if (!process) {
        return;
    }
    member->process = NULL;
    member->own.process_id = KL_STR_NULL;
    kl_list_remove(&member->process_link);
    if (kl_list_is_empty(&process->members)) {
        kl_map_remove(&streams->processes, kl_str_bytes(process->id));
        kl_str_free(process->id);
        free(process);
    }
}

static void join_process(struct kl_streams_group *streams, struct kl_streams_member *member,
                         struct kl_str id)
{
    struct kl_streams_process *process = kl_map_get(&streams->processes, kl_str_bytes(id));
    if (!process) {
        process = KL_NEW(struct kl_streams_process);
        process->id = kl_str_dup(id);
        kl_list_init(&process->members);
        kl_map_put(&streams->processes, kl_str_bytes(process->id), process);
    }
    kl_list_push_back(&process->members, &member->process_link);
    member->process = process;
    member->own.process_id = process->id;
}

static void clear_fields(struct kl_streams_member *member)
{
    struct kl_streams_group *streams = kl_streams_of(member->modern.group);
    leave_process(streams, member);
    kl_str_free(member->own.endpoint.host);
    KL_EACH(tag, member->own.tags) {
        kl_str_free(tag->key);
        kl_str_free(tag->value);
    }
    free(member->own.tags.items);
    member->own = (struct kl_streams_fields){ 0 };
    streams->endpoint_epoch = -1;
}

void kl_streams_set_metadata(struct kl_modern_member *member,
                             const struct kl_streams_metadata *metadata)
{
    struct kl_streams_member *extended = (struct kl_streams_member *)member;
    const struct kl_streams_fields *fields = &metadata->own;
    struct kl_streams_fields *own = &extended->own;
    kl_modern_set_metadata(member, &metadata->modern, kl_streams_metadata_size(metadata));
    clear_fields(extended);
    join_process(kl_streams_of(member->group), extended, fields->process_id);
    own->topology_epoch = fields->topology_epoch;
    own->endpoint.host = kl_str_dup(fields->endpoint.host);
    own->endpoint.port = fields->endpoint.port;
    own->tags.items =
        fields->tags.count > 0 ? KL_NEW_ARRAY(kl_client_tag, fields->tags.count) : NULL;
    own->tags.count = fields->tags.count;
    for (size_t i = 0; i < fields->tags.count; i++) {
        own->tags.items[i] = (kl_client_tag){ kl_str_dup(fields->tags.items[i].key),
                                              kl_str_dup(fields->tags.items[i].value) };
    }
}

void kl_streams_set_offsets(struct kl_group *group, struct kl_task_offsets *field,
                            const struct kl_task_offset *offsets, size_t count)
{
    free(field->items);
    field->items = count > 0 ? kl_memdup(offsets, count * sizeof(*offsets)) : NULL;
    field->count = count;
    kl_group_charge(group->shard, &field->charged_bytes, count * sizeof(*offsets));
}

void kl_streams_forget_reports(struct kl_modern_member *member)
{
    struct kl_streams_member *extended = (struct kl_streams_member *)member;
    struct kl_streams_group *streams = kl_streams_of(member->group);
    kl_streams_set_offsets(member->group, &extended->offsets, NULL, 0);
    kl_streams_set_offsets(member->group, &extended->end_offsets, NULL, 0);
    if (streams->modern.members.count == 1) {
        /* The whole application has stopped, so a request to shut it down is complete. */
        kl_group_set_str(&streams->shutdown_requester, KL_STR_NULL);
        kl_streams_charge(member->group);
    }
}

void kl_streams_fini_member(struct kl_modern_member *member)
{
    clear_fields((struct kl_streams_member *)member);
    kl_streams_forget_reports(member);
}

static bool are_subtopology_numbers_in_use(const struct kl_streams_group *streams)
{
    KL_MAP_EACH(struct kl_streams_member, member, &streams->modern.members) {
        const struct kl_current_assignment *current = &member->modern.current;
        if (member->modern.target.count + current->assigned.count +
                current->pending_revocation.count + member->offsets.count +
                member->end_offsets.count >
            0) {
            return true;
        }
    }
    return false;
}

void kl_streams_set_topology(struct kl_group *group, struct kl_topology *topology)
{
    struct kl_streams_group *streams = kl_streams_of(group);
    if (streams->topology) {
        KL_EACH(topic, streams->topology->topics) {
            kl_name_counts_remove(&streams->modern.topics, (*topic)->name);
        }
        kl_topology_free(streams->topology);
    }
    if (!are_subtopology_numbers_in_use(streams)) {
        kl_subtopology_ids_fini(&streams->subtopology_ids);
    }
    streams->topology = topology;
    streams->configured_offset = -1;
    streams->modern.hashed_offset = -1;
    if (topology) {
        KL_EACH(topic, topology->topics) {
            kl_name_counts_add(&streams->modern.topics, (*topic)->name);
        }
        KL_EACH(subtopology, *topology) {
            kl_subtopology_ids_add(&streams->subtopology_ids, subtopology->stored->subtopology_id);
        }
    }
    kl_modern_charge(group);
    kl_streams_charge(group);
}

void kl_streams_init(struct kl_group *group)
{
    kl_modern_init(group, sizeof(struct kl_streams_group));
    struct kl_streams_group *streams = kl_streams_of(group);
    streams->validated_topology_epoch = -1;
    streams->configs.standby_count = -1;
    streams->stored_description_epoch = -1;
    streams->failed_description_epoch = -1;
    kl_streams_charge(group);
}

void kl_streams_fini(struct kl_group *group)
{
    struct kl_streams_group *streams = kl_streams_of(group);
    kl_modern_remove_all(group);
    kl_streams_set_topology(group, NULL);
    kl_str_free(streams->configs.rack_aware_tags);
    kl_str_free(streams->shutdown_requester);
    kl_map_fini(&streams->processes);
    kl_group_charge(group->shard, &streams->charged_bytes, 0);
    kl_modern_fini(group);
}
