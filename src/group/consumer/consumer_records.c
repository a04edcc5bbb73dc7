/* Converts between a consumer group's state and its records in __consumer_offsets. */
#include "consumer/consumer_records.h"

/* Short names for generated types. */
typedef struct kl_consumer_group_member_metadata_value_classic stored_classic;
typedef struct kl_consumer_group_current_member_assignment_value_topic stored_topic;
typedef struct kl_consumer_group_current_member_assignment_value_topic_array stored_topics;

/* Returns the consumer group that a record belongs to. A record with a value creates the group if
 * necessary; for a tombstone the result may be NULL. */
static struct kl_group *group_of(const struct kl_group_record *record, struct kl_str group_id)
{
    if (record->value) {
        return kl_consumer_find_or_create(record->shard, group_id);
    }
    struct kl_group *group = kl_group_find(record->shard, group_id);
    return group && kl_consumer_of(group) ? group : NULL;
}

static struct kl_consumer_member *member_of(const struct kl_group_record *record,
                                            struct kl_str group_id, struct kl_str member_id)
{
    struct kl_group *group = group_of(record, group_id);
    return record->value ? kl_consumer_find_or_create_member(group, member_id)
                         : kl_consumer_find(group, member_id);
}

bool kl_consumer_write_epoch(struct kl_coordinator_context *context, const struct kl_group *group,
                             int32_t epoch, int64_t metadata_hash)
{
    const struct kl_consumer_group_metadata_key key = { group->id };
    const struct kl_consumer_group_metadata_value value = { epoch, metadata_hash };
    return kl_group_write(context, KL_CONSUMER_GROUP_METADATA_KEY, &key, &value);
}

void kl_consumer_replay_epoch(const struct kl_group_record *record)
{
    const struct kl_consumer_group_metadata_key *key = record->key;
    const struct kl_consumer_group_metadata_value *value = record->value;
    struct kl_group *group = group_of(record, key->group_id);
    if (value) {
        kl_consumer_of(group)->epoch = value->epoch;
        kl_consumer_of(group)->metadata_hash = value->metadata_hash;
    } else if (group) {
        kl_group_remove_membership(group);
    }
}

bool kl_consumer_write_member(struct kl_coordinator_context *context, const struct kl_group *group,
                              struct kl_str member_id, const struct kl_consumer_metadata *metadata)
{
    stored_classic classic = { .session_timeout_ms = metadata->session_timeout_ms };
    KL_EACH(protocol, metadata->protocols) {
        *kl_consumer_group_member_metadata_value_protocol_push(&context->scratch,
                                                               &classic.supported_protocols) =
            (struct kl_consumer_group_member_metadata_value_protocol){ protocol->name,
                                                                       protocol->metadata };
    }
    const struct kl_consumer_group_member_metadata_key key = { group->id, member_id };
    const struct kl_consumer_group_member_metadata_value value = {
        .instance_id = metadata->instance_id,
        .rack_id = metadata->rack_id,
        .client_id = metadata->client.id,
        .client_host = metadata->client.host,
        .subscribed_topic_names = metadata->topics,
        .subscribed_topic_regex = metadata->pattern.size > 0 ? metadata->pattern : KL_STR(""),
        .rebalance_timeout_ms = metadata->rebalance_timeout_ms,
        .server_assignor = metadata->assignor,
        .classic_member_metadata = kl_consumer_is_classic(metadata) ? &classic : NULL,
    };
    return kl_group_write(context, KL_CONSUMER_GROUP_MEMBER_METADATA_KEY, &key, &value);
}

static void read_classic(const stored_classic *classic, struct kl_arena *arena,
                         struct kl_consumer_metadata *metadata)
{
    struct kl_protocols *protocols = &metadata->protocols;
    protocols->items =
        KL_ARENA_ARRAY(arena, struct kl_protocol, classic->supported_protocols.count);
    KL_EACH(stored, classic->supported_protocols) {
        if (!kl_protocols_find(*protocols, stored->name)) {
            protocols->items[protocols->count++] =
                (struct kl_protocol){ stored->name, stored->metadata };
        }
    }
    metadata->session_timeout_ms = classic->session_timeout_ms;
}

void kl_consumer_replay_member(const struct kl_group_record *record)
{
    const struct kl_consumer_group_member_metadata_key *key = record->key;
    const struct kl_consumer_group_member_metadata_value *value = record->value;
    struct kl_consumer_member *member = member_of(record, key->group_id, key->member_id);
    if (!value) {
        if (member) {
            kl_consumer_remove(member);
        }
        return;
    }
    struct kl_consumer_metadata metadata = {
        .instance_id = value->instance_id,
        .rack_id = value->rack_id,
        .client = { .id = value->client_id, .host = value->client_host },
        .topics = kl_names_sorted(record->arena, value->subscribed_topic_names),
        .pattern = value->subscribed_topic_regex,
        .assignor = value->server_assignor,
        .rebalance_timeout_ms = value->rebalance_timeout_ms,
    };
    if (value->classic_member_metadata) {
        read_classic(value->classic_member_metadata, record->arena, &metadata);
    }
    kl_consumer_set_metadata(member, &metadata);
}

bool kl_consumer_write_assignment_epoch(struct kl_coordinator_context *context,
                                        const struct kl_group *group, int32_t epoch,
                                        int64_t wall_ms)
{
    const struct kl_consumer_group_target_assignment_metadata_key key = { group->id };
    const struct kl_consumer_group_target_assignment_metadata_value value = { epoch, wall_ms };
    return kl_group_write(context, KL_CONSUMER_GROUP_TARGET_ASSIGNMENT_METADATA_KEY, &key, &value);
}

void kl_consumer_replay_assignment_epoch(const struct kl_group_record *record)
{
    const struct kl_consumer_group_target_assignment_metadata_key *key = record->key;
    const struct kl_consumer_group_target_assignment_metadata_value *value = record->value;
    const struct kl_group *group = group_of(record, key->group_id);
    if (group) {
        kl_consumer_of(group)->assignment_epoch = value ? value->assignment_epoch : -1;
        kl_consumer_of(group)->assigned_wall_ms = value ? value->assignment_timestamp : 0;
    }
}

bool kl_consumer_write_target(struct kl_coordinator_context *context,
                              const struct kl_consumer_member *member,
                              struct kl_assignment_set target)
{
    const struct kl_consumer_group_target_assignment_member_key key = { member->group->id,
                                                                        member->id };
    struct kl_consumer_group_target_assignment_member_value value = { 0 };
    for (struct kl_assignment_topic run;
         kl_assignment_set_next_topic(&target, &context->scratch, &run);) {
        *kl_consumer_group_target_assignment_member_value_topic_push(&context->scratch,
                                                                     &value.topic_partitions) =
            (struct kl_consumer_group_target_assignment_member_value_topic){ run.topic_id,
                                                                             run.partitions };
    }
    return kl_group_write(context, KL_CONSUMER_GROUP_TARGET_ASSIGNMENT_MEMBER_KEY, &key, &value);
}

void kl_consumer_replay_target(const struct kl_group_record *record)
{
    const struct kl_consumer_group_target_assignment_member_key *key = record->key;
    const struct kl_consumer_group_target_assignment_member_value *value = record->value;
    struct kl_consumer_member *member = member_of(record, key->group_id, key->member_id);
    struct kl_assignment_set target = { 0 };
    if (value) {
        KL_EACH(topic, value->topic_partitions) {
            kl_assignment_set_add_topic(record->arena, &target, topic->topic_id, topic->partitions,
                                        0);
        }
        kl_assignment_set_sort(&target);
    }
    if (member) {
        kl_consumer_set_target(member, target);
    }
}

static stored_topics encode_partitions(struct kl_arena *arena, struct kl_assignment_set rest)
{
    stored_topics runs = { 0 };
    for (struct kl_assignment_topic run; kl_assignment_set_next_topic(&rest, arena, &run);) {
        *kl_consumer_group_current_member_assignment_value_topic_push(arena, &runs) =
            (stored_topic){ run.topic_id, run.partitions, run.epochs };
    }
    return runs;
}

/* Records from before KIP-1251 have no assignment epochs, so the member epoch is used instead. */
static struct kl_assignment_set decode_partitions(struct kl_arena *arena, stored_topics runs,
                                                  int32_t member_epoch)
{
    struct kl_assignment_set set = { 0 };
    KL_EACH(run, runs) {
        const bool has_epochs = run->assignment_epochs.count == run->partitions.count;
        for (size_t i = 0; i < run->partitions.count; i++) {
            kl_assignment_set_add(
                arena, &set,
                (struct kl_assigned_partition){
                    .topic_id = run->topic_id,
                    .partition = run->partitions.items[i],
                    .epoch = has_epochs ? run->assignment_epochs.items[i] : KL_MAX(member_epoch, 0),
                });
        }
    }
    kl_assignment_set_sort(&set);
    return set;
}

bool kl_consumer_write_current_assignment(struct kl_coordinator_context *context,
                                          const struct kl_consumer_member *member,
                                          const struct kl_current_assignment *current)
{
    const struct kl_consumer_group_current_member_assignment_key key = { member->group->id,
                                                                         member->id };
    const struct kl_consumer_group_current_member_assignment_value value = {
        .member_epoch = current->epoch,
        .previous_member_epoch = current->previous_epoch,
        .state = (int8_t)current->state,
        .assigned_partitions = encode_partitions(&context->scratch, current->assigned),
        .partitions_pending_revocation =
            encode_partitions(&context->scratch, current->pending_revocation),
    };
    return kl_group_write(context, KL_CONSUMER_GROUP_CURRENT_MEMBER_ASSIGNMENT_KEY, &key, &value);
}

void kl_consumer_replay_current_assignment(const struct kl_group_record *record)
{
    const struct kl_consumer_group_current_member_assignment_key *key = record->key;
    const struct kl_consumer_group_current_member_assignment_value *value = record->value;
    struct kl_consumer_member *member = member_of(record, key->group_id, key->member_id);
    struct kl_current_assignment current = { KL_LEAVE_GROUP_EPOCH, KL_LEAVE_GROUP_EPOCH };
    if (value) {
        /* Treat an unknown state as "unrevoked partitions", which is safe because it releases no
         * partition. */
        const bool is_known = value->state >= 0 && value->state <= KL_MEMBER_UNRELEASED_PARTITIONS;
        current = (struct kl_current_assignment){
            .epoch = value->member_epoch,
            .previous_epoch = value->previous_member_epoch,
            .state = is_known ? (enum kl_consumer_member_state)value->state
                              : KL_MEMBER_UNREVOKED_PARTITIONS,
            .assigned =
                decode_partitions(record->arena, value->assigned_partitions, value->member_epoch),
            .pending_revocation = decode_partitions(
                record->arena, value->partitions_pending_revocation, value->member_epoch),
        };
    }
    if (member) {
        kl_consumer_set_current_assignment(member, &current);
    }
}

bool kl_consumer_write_matches(struct kl_coordinator_context *context, const struct kl_group *group,
                               const struct kl_pattern_matches *matches)
{
    const struct kl_consumer_group_regular_expression_key key = { group->id, matches->pattern };
    const struct kl_consumer_group_regular_expression_value value = {
        .topics = matches->topics,
        .version = matches->image_offset,
        .timestamp = context->wall_ms,
    };
    return kl_group_write(context, KL_CONSUMER_GROUP_REGULAR_EXPRESSION_KEY, &key, &value);
}

void kl_consumer_replay_pattern(const struct kl_group_record *record)
{
    const struct kl_consumer_group_regular_expression_key *key = record->key;
    const struct kl_consumer_group_regular_expression_value *value = record->value;
    struct kl_group *group = group_of(record, key->group_id);
    if (value) {
        const struct kl_str_array topics = kl_names_sorted(record->arena, value->topics);
        struct kl_consumer_pattern *pattern =
            kl_consumer_set_matches(group, key->regular_expression, &topics);
        pattern->image_offset = value->version;
        pattern->matched_wall_ms = value->timestamp;
    } else if (group) {
        kl_consumer_set_matches(group, key->regular_expression, NULL);
    }
}

bool kl_consumer_write_removal(struct kl_coordinator_context *context,
                               struct kl_consumer_member *member)
{
    const struct kl_str group_id = member->group->id;
    const struct kl_consumer_group_current_member_assignment_key current = { group_id, member->id };
    const struct kl_consumer_group_target_assignment_member_key target = { group_id, member->id };
    const struct kl_consumer_group_member_metadata_key metadata = { group_id, member->id };
    kl_group_write_tombstone(context, KL_CONSUMER_GROUP_CURRENT_MEMBER_ASSIGNMENT_KEY, &current);
    kl_group_write_tombstone(context, KL_CONSUMER_GROUP_TARGET_ASSIGNMENT_MEMBER_KEY, &target);
    return kl_group_write_tombstone(context, KL_CONSUMER_GROUP_MEMBER_METADATA_KEY, &metadata);
}

void kl_consumer_write_pattern_removal(struct kl_coordinator_context *context,
                                       const struct kl_group *group, struct kl_str text)
{
    const struct kl_consumer_pattern *pattern = kl_consumer_find_pattern(group, text);
    if (pattern && pattern->member_count == 0) {
        const struct kl_consumer_group_regular_expression_key key = { group->id, text };
        kl_group_write_tombstone(context, KL_CONSUMER_GROUP_REGULAR_EXPRESSION_KEY, &key);
    }
}

void kl_consumer_write_tombstones(struct kl_coordinator_context *context, struct kl_group *group)
{
    KL_MAP_EACH(struct kl_consumer_member, member, &kl_consumer_of(group)->members) {
        kl_consumer_write_removal(context, member);
    }
    KL_MAP_EACH(struct kl_consumer_pattern, pattern, &kl_consumer_of(group)->patterns) {
        kl_consumer_write_pattern_removal(context, group, pattern->text);
    }
    const struct kl_consumer_group_target_assignment_metadata_key assignment = { group->id };
    const struct kl_consumer_group_partition_metadata_key topics = { group->id };
    const struct kl_consumer_group_metadata_key epoch = { group->id };
    kl_group_write_tombstone(context, KL_CONSUMER_GROUP_TARGET_ASSIGNMENT_METADATA_KEY,
                             &assignment);
    kl_group_write_tombstone(context, KL_CONSUMER_GROUP_PARTITION_METADATA_KEY, &topics);
    kl_group_write_tombstone(context, KL_CONSUMER_GROUP_METADATA_KEY, &epoch);
}
