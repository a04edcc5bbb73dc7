/* Converts between a Streams group's state and its records in __consumer_offsets. */
#include "streams/streams_records.h"

/* The keys of last_assignment_configs. */
#define STANDBY_COUNT_KEY "num.standby.replicas"
#define RACK_AWARE_TAGS_KEY "rack.aware.assignment.tags"

/* Short names for generated types. */
typedef struct kl_streams_group_target_assignment_member_value_tasks target_tasks;
typedef struct kl_streams_group_target_assignment_member_value_tasks_array target_list;
typedef struct kl_streams_group_current_member_assignment_value_tasks current_tasks;
typedef struct kl_streams_group_current_member_assignment_value_tasks_array current_list;

bool kl_streams_write_epoch(struct kl_coordinator_context *context, const struct kl_group *group,
                            int32_t epoch, int64_t metadata_hash)
{
    const struct kl_streams_group *streams = kl_streams_of(group);
    const struct kl_assignment_configs configs = kl_streams_current_configs(context, group);
    struct kl_streams_group_metadata_value_pair pairs[] = {
        { KL_STR(STANDBY_COUNT_KEY),
          kl_arena_format(&context->scratch, "%d", configs.standby_count) },
        { KL_STR(RACK_AWARE_TAGS_KEY), configs.rack_aware_tags },
    };
    const kl_modern_group_key key = { group->id };
    const struct kl_streams_group_metadata_value value = {
        .epoch = epoch,
        .metadata_hash = metadata_hash,
        .validated_topology_epoch = kl_streams_validate_topology(context, group),
        .last_assignment_configs = { .items = pairs,
                                     .count = configs.rack_aware_tags.size > 0 ? 2 : 1 },
        .stored_description_topology_epoch = streams->stored_description_epoch,
        .failed_description_topology_epoch = streams->failed_description_epoch,
    };
    return kl_group_write(context, KL_STREAMS_GROUP_METADATA_KEY, &key, &value);
}

void kl_streams_replay_epoch(const struct kl_group_record *record)
{
    const struct kl_streams_group_metadata_value *value =
        record->value ? record->value : &kl_streams_group_metadata_value_defaults;
    struct kl_group *group = kl_modern_replay_epoch(record, value->epoch, value->metadata_hash);
    if (!group) {
        return;
    }
    int64_t standby_count = -1;
    struct kl_str tags = KL_STR_NULL;
    KL_EACH(pair, value->last_assignment_configs) {
        if (kl_str_is(pair->key, RACK_AWARE_TAGS_KEY)) {
            tags = pair->value;
        } else if (kl_str_is(pair->key, STANDBY_COUNT_KEY) &&
                   !kl_str_to_i64(pair->value, &standby_count)) {
            standby_count = -1;
        }
    }
    struct kl_streams_group *streams = kl_streams_of(group);
    streams->validated_topology_epoch = value->validated_topology_epoch;
    streams->configs.standby_count = (int32_t)standby_count;
    kl_group_set_str(&streams->configs.rack_aware_tags, tags);
    streams->stored_description_epoch = value->stored_description_topology_epoch;
    streams->failed_description_epoch = value->failed_description_topology_epoch;
    kl_streams_charge(group);
}

bool kl_streams_write_member(struct kl_coordinator_context *context, const struct kl_group *group,
                             struct kl_str member_id, const struct kl_modern_metadata *metadata)
{
    struct kl_streams_fields own = ((const struct kl_streams_metadata *)metadata)->own;
    const kl_modern_member_key key = { group->id, member_id };
    const struct kl_streams_group_member_metadata_value value = {
        .instance_id = metadata->instance_id,
        .rack_id = metadata->rack_id,
        .client_id = metadata->client.id,
        .client_host = metadata->client.host,
        .rebalance_timeout_ms = metadata->rebalance_timeout_ms,
        .topology_epoch = own.topology_epoch,
        .process_id = own.process_id,
        .user_endpoint = own.endpoint.host.data ? &own.endpoint : NULL,
        .client_tags = own.tags,
    };
    return kl_group_write(context, KL_STREAMS_GROUP_MEMBER_METADATA_KEY, &key, &value);
}

void kl_streams_replay_member(const struct kl_group_record *record)
{
    const struct kl_streams_group_member_metadata_value *value = record->value;
    struct kl_modern_member *member = kl_modern_replay_member(record);
    if (!member) {
        return;
    }
    struct kl_streams_metadata metadata = {
        .modern = {
            .instance_id = value->instance_id,
            .rack_id = value->rack_id,
            .client = { .id = value->client_id, .host = value->client_host },
            .rebalance_timeout_ms = value->rebalance_timeout_ms,
        },
        .own = { .topology_epoch = value->topology_epoch, .process_id = value->process_id, .tags = value->client_tags },
    };
    if (value->user_endpoint) {
        metadata.own.endpoint = *value->user_endpoint;
    }
    kl_streams_set_metadata(member, &metadata);
}

bool kl_streams_write_target(struct kl_coordinator_context *context,
                             const struct kl_modern_member *member, struct kl_assignment_set target)
{
    const struct kl_subtopology_ids *ids = &kl_streams_of(member->group)->subtopology_ids;
    const kl_modern_member_key key = { member->group->id, member->id };
    struct kl_streams_group_target_assignment_member_value value = { 0 };
    target_list *lists[] = { &value.active_tasks, &value.standby_tasks, &value.warmup_tasks };
    for (struct kl_task_run run; kl_tasks_next_run(ids, &target, &context->scratch, &run);) {
        *kl_streams_group_target_assignment_member_value_tasks_push(&context->scratch,
                                                                    lists[run.role]) =
            (target_tasks){ run.subtopology_id, run.partitions };
    }
    return kl_group_write(context, KL_STREAMS_GROUP_TARGET_ASSIGNMENT_MEMBER_KEY, &key, &value);
}

/* Adds a stored run to set. Where the run has no assignment epochs, its tasks get default_epoch. */
static void add_run(struct kl_group *group, struct kl_arena *arena, struct kl_assignment_set *set,
                    struct kl_task_run run, int32_t default_epoch)
{
    const uint32_t number =
        kl_subtopology_ids_add(&kl_streams_of(group)->subtopology_ids, run.subtopology_id);
    for (size_t i = 0; i < run.partitions.count; i++) {
        struct kl_assigned_partition entry =
            kl_task_entry(run.role, number, run.partitions.items[i]);
        entry.epoch =
            run.epochs.count == run.partitions.count ? run.epochs.items[i] : default_epoch;
        kl_assignment_set_add(arena, set, entry);
    }
    kl_streams_charge(group);
}

void kl_streams_replay_target(const struct kl_group_record *record)
{
    const struct kl_streams_group_target_assignment_member_value *value =
        record->value ? record->value : &kl_streams_group_target_assignment_member_value_defaults;
    struct kl_modern_member *member = kl_modern_member_of_record(record);
    if (!member) {
        return;
    }
    const target_list lists[] = { value->active_tasks, value->standby_tasks, value->warmup_tasks };
    struct kl_assignment_set target = { 0 };
    for (enum kl_task_role role = 0; role < KL_TASK_ROLE_COUNT; role++) {
        KL_EACH(tasks, lists[role]) {
            add_run(member->group, record->arena, &target,
                    (struct kl_task_run){ role, tasks->subtopology_id, tasks->partitions }, 0);
        }
    }
    kl_assignment_set_sort(&target);
    kl_modern_set_target(member, target);
}

/* Fills in one list for each role. Only active tasks have assignment epochs. */
static void encode_tasks(const struct kl_modern_member *member, struct kl_arena *arena,
                         struct kl_assignment_set rest, current_list *const *lists)
{
    const struct kl_subtopology_ids *ids = &kl_streams_of(member->group)->subtopology_ids;
    for (struct kl_task_run run; kl_tasks_next_run(ids, &rest, arena, &run);) {
        current_tasks *tasks =
            kl_streams_group_current_member_assignment_value_tasks_push(arena, lists[run.role]);
        tasks->subtopology_id = run.subtopology_id;
        tasks->partitions = run.partitions;
        if (run.role == KL_TASK_ACTIVE) {
            tasks->assignment_epochs = run.epochs;
        }
    }
}

bool kl_streams_write_current(struct kl_coordinator_context *context,
                              const struct kl_modern_member *member,
                              const struct kl_current_assignment *current)
{
    const kl_modern_member_key key = { member->group->id, member->id };
    struct kl_streams_group_current_member_assignment_value value = {
        .member_epoch = current->epoch,
        .previous_member_epoch = current->previous_epoch,
        /* A Streams group numbers the states from 1. */
        .state = (int8_t)(current->state + 1),
    };
    current_list *const assigned[] = { &value.active_tasks, &value.standby_tasks,
                                       &value.warmup_tasks };
    current_list *const pending[] = { &value.active_tasks_pending_revocation,
                                      &value.standby_tasks_pending_revocation,
                                      &value.warmup_tasks_pending_revocation };
    encode_tasks(member, &context->scratch, current->assigned, assigned);
    encode_tasks(member, &context->scratch, current->pending_revocation, pending);
    return kl_group_write(context, KL_STREAMS_GROUP_CURRENT_MEMBER_ASSIGNMENT_KEY, &key, &value);
}

static struct kl_assignment_set decode_tasks(struct kl_group *group, struct kl_arena *arena,
                                             const current_list *lists, int32_t member_epoch)
{
    struct kl_assignment_set set = { 0 };
    for (enum kl_task_role role = 0; role < KL_TASK_ROLE_COUNT; role++) {
        KL_EACH(tasks, lists[role]) {
            const struct kl_task_run run = { role, tasks->subtopology_id, tasks->partitions,
                                             tasks->assignment_epochs };
            add_run(group, arena, &set, run, KL_MAX(member_epoch, 0));
        }
    }
    kl_assignment_set_sort(&set);
    return set;
}

void kl_streams_replay_current(const struct kl_group_record *record)
{
    const struct kl_streams_group_current_member_assignment_value *value = record->value;
    if (!value) {
        kl_modern_replay_current(record, NULL);
        return;
    }
    struct kl_group *group = kl_modern_member_of_record(record)->group;
    const current_list assigned[] = { value->active_tasks, value->standby_tasks,
                                      value->warmup_tasks };
    const current_list pending[] = { value->active_tasks_pending_revocation,
                                     value->standby_tasks_pending_revocation,
                                     value->warmup_tasks_pending_revocation };
    struct kl_current_assignment current = {
        .epoch = value->member_epoch,
        .previous_epoch = value->previous_member_epoch,
        .state = (enum kl_member_state)(value->state - 1),
    };
    current.assigned = decode_tasks(group, record->arena, assigned, value->member_epoch);
    current.pending_revocation = decode_tasks(group, record->arena, pending, value->member_epoch);
    kl_modern_replay_current(record, &current);
    kl_streams_of(group)->endpoint_epoch = -1;
}

bool kl_streams_write_topology(struct kl_coordinator_context *context, struct kl_str group_id,
                               const struct kl_topology *topology)
{
    const kl_modern_group_key key = { group_id };
    return kl_group_write(context, KL_STREAMS_GROUP_TOPOLOGY_KEY, &key, topology->stored);
}

void kl_streams_replay_topology(const struct kl_group_record *record)
{
    const kl_modern_group_key *key = record->key;
    struct kl_group *group = kl_modern_group_of_record(record, key->group_id);
    if (group) {
        kl_streams_set_topology(group, record->value ? kl_topology_new(record->value) : NULL);
    }
}
