/* Converts between a share group's state and its records in __consumer_offsets. */
#include "klamm/metadata/image.h"
#include "modern/records.h"
#include "share/share_group_internal.h"

/* Short names for generated types. */
typedef struct kl_share_group_current_member_assignment_value_topic assigned_topic;
typedef struct kl_share_group_state_partition_metadata_value_topic state_topic;
typedef struct kl_share_group_state_partition_metadata_value_topic_array state_topics;
typedef struct kl_share_group_state_partition_metadata_value_deleting_topic deleting_topic;

bool kl_share_write_epoch(struct kl_coordinator_context *context, const struct kl_group *group,
                          int32_t epoch, int64_t metadata_hash)
{
    const kl_modern_group_key key = { group->id };
    const struct kl_share_group_metadata_value value = { epoch, metadata_hash };
    return kl_group_write(context, KL_SHARE_GROUP_METADATA_KEY, &key, &value);
}

void kl_share_replay_epoch(const struct kl_group_record *record)
{
    const struct kl_share_group_metadata_value *value =
        record->value ? record->value : &kl_share_group_metadata_value_defaults;
    kl_modern_replay_epoch(record, value->epoch, value->metadata_hash);
}

bool kl_share_write_member(struct kl_coordinator_context *context, const struct kl_group *group,
                           struct kl_str member_id, const struct kl_modern_metadata *metadata)
{
    const kl_modern_member_key key = { group->id, member_id };
    const struct kl_share_group_member_metadata_value value = {
        .rack_id = metadata->rack_id,
        .client_id = metadata->client.id,
        .client_host = metadata->client.host,
        .subscribed_topic_names = metadata->topics,
    };
    return kl_group_write(context, KL_SHARE_GROUP_MEMBER_METADATA_KEY, &key, &value);
}

void kl_share_replay_member(const struct kl_group_record *record)
{
    const struct kl_share_group_member_metadata_value *value = record->value;
    struct kl_modern_member *member = kl_modern_replay_member(record);
    if (member) {
        const struct kl_modern_metadata metadata = {
            .rack_id = value->rack_id,
            .client = { .id = value->client_id, .host = value->client_host },
            .topics = kl_names_sorted(record->arena, value->subscribed_topic_names),
        };
        kl_modern_set_metadata(member, &metadata, kl_modern_metadata_size(&metadata));
    }
}

bool kl_share_write_current(struct kl_coordinator_context *context,
                            const struct kl_modern_member *member,
                            const struct kl_current_assignment *current)
{
    const kl_modern_member_key key = { member->group->id, member->id };
    struct kl_share_group_current_member_assignment_value value = {
        .member_epoch = current->epoch,
        .previous_member_epoch = current->previous_epoch,
        .state = (int8_t)current->state,
    };
    struct kl_assignment_set rest = current->assigned;
    for (struct kl_assignment_topic run;
         kl_assignment_set_next_topic(&rest, &context->scratch, &run);) {
        *kl_share_group_current_member_assignment_value_topic_push(&context->scratch,
                                                                   &value.assigned_partitions) =
            (assigned_topic){ run.topic_id, run.partitions };
    }
    return kl_group_write(context, KL_SHARE_GROUP_CURRENT_MEMBER_ASSIGNMENT_KEY, &key, &value);
}

void kl_share_replay_current(const struct kl_group_record *record)
{
    const struct kl_share_group_current_member_assignment_value *value = record->value;
    if (!value) {
        kl_modern_replay_current(record, NULL);
        return;
    }
    struct kl_current_assignment current = {
        .epoch = value->member_epoch,
        .previous_epoch = value->previous_member_epoch,
        .state = (enum kl_member_state)value->state,
    };
    KL_EACH(topic, value->assigned_partitions) {
        kl_assignment_set_add_topic(record->arena, &current.assigned, topic->topic_id,
                                    topic->partitions, 0);
    }
    kl_assignment_set_sort(&current.assigned);
    kl_modern_replay_current(record, &current);
}

static state_topics encode_topics(struct kl_coordinator_context *context,
                                  struct kl_assignment_set rest)
{
    state_topics topics = { 0 };
    for (struct kl_assignment_topic run;
         kl_assignment_set_next_topic(&rest, &context->scratch, &run);) {
        const struct kl_topic_image *topic = kl_image_topic_by_id(context->image, run.topic_id);
        if (topic) {
            *kl_share_group_state_partition_metadata_value_topic_push(&context->scratch, &topics) =
                (state_topic){ run.topic_id, topic->name, run.partitions };
        }
    }
    return topics;
}

bool kl_share_write_partitions(struct kl_coordinator_context *context, const struct kl_group *group,
                               const struct kl_share_partitions *partitions)
{
    const kl_modern_group_key key = { group->id };
    struct kl_share_group_state_partition_metadata_value value = {
        .initializing_topics = encode_topics(context, partitions->initializing),
        .initialized_topics = encode_topics(context, partitions->initialized),
    };
    const state_topics deleting = encode_topics(context, partitions->deleting);
    KL_EACH(topic, deleting) {
        *kl_share_group_state_partition_metadata_value_deleting_topic_push(&context->scratch,
                                                                           &value.deleting_topics) =
            (deleting_topic){ topic->topic_id, topic->topic_name };
    }
    return kl_group_write(context, KL_SHARE_GROUP_STATE_PARTITION_METADATA_KEY, &key, &value);
}

static struct kl_assignment_set decode_topics(struct kl_arena *arena, state_topics topics)
{
    struct kl_assignment_set set = { 0 };
    KL_EACH(topic, topics) {
        kl_assignment_set_add_topic(arena, &set, topic->topic_id, topic->partitions, 0);
    }
    kl_assignment_set_sort(&set);
    return set;
}

void kl_share_replay_partitions(const struct kl_group_record *record)
{
    const kl_modern_group_key *key = record->key;
    const struct kl_share_group_state_partition_metadata_value *value = record->value;
    struct kl_group *group = kl_modern_group_of_record(record, key->group_id);
    struct kl_share_partitions partitions = { 0 };
    if (value) {
        partitions.initializing = decode_topics(record->arena, value->initializing_topics);
        partitions.initialized = decode_topics(record->arena, value->initialized_topics);
        KL_EACH(topic, value->deleting_topics) {
            kl_assignment_set_add(record->arena, &partitions.deleting,
                                  (struct kl_assigned_partition){ .topic_id = topic->topic_id });
        }
        kl_assignment_set_sort(&partitions.deleting);
    }
    if (group) {
        kl_share_set_partitions(group, &partitions);
    }
}

void kl_share_set_partitions(struct kl_group *group, const struct kl_share_partitions *partitions)
{
    struct kl_share_group *share = kl_share_of(group);
    kl_assignment_set_replace(&share->partitions.initializing, partitions->initializing);
    kl_assignment_set_replace(&share->partitions.initialized, partitions->initialized);
    kl_assignment_set_replace(&share->partitions.deleting, partitions->deleting);
    const size_t count =
        partitions->initializing.count + partitions->initialized.count + partitions->deleting.count;
    kl_group_charge(group->shard, &share->charged_bytes,
                    count * sizeof(struct kl_assigned_partition));
}
