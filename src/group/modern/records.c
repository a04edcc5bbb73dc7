/* Writes and replays the records that modern groups have in common. */
#include "modern/records.h"

struct kl_group *kl_modern_group_of_record(const struct kl_group_record *record,
                                           struct kl_str group_id)
{
    if (!record->value) {
        struct kl_group *group = kl_group_find(record->shard, group_id);
        return group && kl_group_ops(group) == record->group_ops ? group : NULL;
    }
    struct kl_group *group = kl_group_find_or_create(record->shard, group_id);
    if (kl_group_ops(group) != record->group_ops) {
        kl_group_reset(group, record->group_ops->type);
    }
    return group;
}

struct kl_modern_member *kl_modern_member_of_record(const struct kl_group_record *record)
{
    const kl_modern_member_key *key = record->key;
    struct kl_group *group = kl_modern_group_of_record(record, key->group_id);
    return record->value ? kl_modern_find_or_create_member(group, key->member_id)
                         : kl_modern_find(group, key->member_id);
}

struct kl_group *kl_modern_replay_epoch(const struct kl_group_record *record, int32_t epoch,
                                        int64_t metadata_hash)
{
    const kl_modern_group_key *key = record->key;
    struct kl_group *group = kl_modern_group_of_record(record, key->group_id);
    if (record->value) {
        kl_modern_of(group)->epoch = epoch;
        kl_modern_of(group)->metadata_hash = metadata_hash;
        return group;
    }
    if (group) {
        kl_group_remove_membership(group);
    }
    return NULL;
}

struct kl_modern_member *kl_modern_replay_member(const struct kl_group_record *record)
{
    struct kl_modern_member *member = kl_modern_member_of_record(record);
    if (member && !record->value) {
        kl_modern_remove(member);
        return NULL;
    }
    return member;
}

void kl_modern_replay_current(const struct kl_group_record *record,
                              const struct kl_current_assignment *current)
{
    struct kl_modern_member *member = kl_modern_member_of_record(record);
    if (!member) {
        return;
    }
    struct kl_current_assignment stored = { KL_LEAVE_GROUP_EPOCH, KL_LEAVE_GROUP_EPOCH };
    stored = current ? *current : stored;
    if ((unsigned)stored.state > KL_MEMBER_UNRELEASED_PARTITIONS) {
        /* Treat an unknown state as "unrevoked partitions", which is safe because it releases no
         * partition. */
        stored.state = KL_MEMBER_UNREVOKED_PARTITIONS;
    }
    kl_modern_set_current_assignment(member, &stored);
}

bool kl_modern_write_assignment_epoch(struct kl_coordinator_context *context,
                                      const struct kl_group *group, int32_t epoch, int64_t wall_ms)
{
    const kl_modern_group_key key = { group->id };
    const struct kl_consumer_group_target_assignment_metadata_value value = { epoch, wall_ms };
    return kl_group_write(context, kl_modern_ops(group)->records.assignment_epoch, &key, &value);
}

void kl_modern_replay_assignment_epoch(const struct kl_group_record *record)
{
    const kl_modern_group_key *key = record->key;
    const struct kl_consumer_group_target_assignment_metadata_value *value = record->value;
    const struct kl_group *group = kl_modern_group_of_record(record, key->group_id);
    if (group) {
        kl_modern_of(group)->assignment_epoch = value ? value->assignment_epoch : -1;
        kl_modern_of(group)->assigned_wall_ms = value ? value->assignment_timestamp : 0;
    }
}

bool kl_modern_write_partition_target(struct kl_coordinator_context *context,
                                      const struct kl_modern_member *member,
                                      struct kl_assignment_set target)
{
    const kl_modern_member_key key = { member->group->id, member->id };
    struct kl_consumer_group_target_assignment_member_value value = { 0 };
    for (struct kl_assignment_topic run;
         kl_assignment_set_next_topic(&target, &context->scratch, &run);) {
        *kl_consumer_group_target_assignment_member_value_topic_push(&context->scratch,
                                                                     &value.topic_partitions) =
            (struct kl_consumer_group_target_assignment_member_value_topic){ run.topic_id,
                                                                             run.partitions };
    }
    return kl_group_write(context, kl_modern_ops(member->group)->records.target, &key, &value);
}

void kl_modern_replay_partition_target(const struct kl_group_record *record)
{
    const struct kl_consumer_group_target_assignment_member_value *value = record->value;
    struct kl_modern_member *member = kl_modern_member_of_record(record);
    struct kl_assignment_set target = { 0 };
    if (value) {
        KL_EACH(topic, value->topic_partitions) {
            kl_assignment_set_add_topic(record->arena, &target, topic->topic_id, topic->partitions,
                                        0);
        }
        kl_assignment_set_sort(&target);
    }
    if (member) {
        kl_modern_set_target(member, target);
    }
}

bool kl_modern_write_removal(struct kl_coordinator_context *context,
                             struct kl_modern_member *member)
{
    const struct kl_modern_record_numbers *records = &kl_modern_ops(member->group)->records;
    const kl_modern_member_key key = { member->group->id, member->id };
    kl_group_write_tombstone(context, records->current, &key);
    kl_group_write_tombstone(context, records->target, &key);
    return kl_group_write_tombstone(context, records->member, &key);
}

void kl_modern_write_tombstones(struct kl_coordinator_context *context, struct kl_group *group,
                                int own_record)
{
    KL_MAP_EACH(struct kl_modern_member, member, &kl_modern_of(group)->members) {
        kl_modern_write_removal(context, member);
    }
    const struct kl_modern_record_numbers *records = &kl_modern_ops(group)->records;
    const kl_modern_group_key key = { group->id };
    kl_group_write_tombstone(context, records->assignment_epoch, &key);
    kl_group_write_tombstone(context, own_record, &key);
    kl_group_write_tombstone(context, records->epoch, &key);
}
