/* Converts between a consumer group's state and its records in __consumer_offsets. */
#include "consumer/consumer_records.h"

/* Short names for generated types. */
typedef struct kl_consumer_group_member_metadata_value_classic stored_classic;
typedef struct kl_consumer_group_current_member_assignment_value_topic stored_topic;
typedef struct kl_consumer_group_current_member_assignment_value_topic_array stored_topics;

bool kl_consumer_write_epoch(struct kl_coordinator_context *context, const struct kl_group *group,
                             int32_t epoch, int64_t metadata_hash)
{
    const struct kl_consumer_group_metadata_key key = { group->id };
    const struct kl_consumer_group_metadata_value value = { epoch, metadata_hash };
    return kl_group_write(context, KL_CONSUMER_GROUP_METADATA_KEY, &key, &value);
}

void kl_consumer_replay_epoch(const struct kl_group_record *record)
{
    const struct kl_consumer_group_metadata_value *value =
        record->value ? record->value : &kl_consumer_group_metadata_value_defaults;
    kl_modern_replay_epoch(record, value->epoch, value->metadata_hash);
}

bool kl_consumer_write_member(struct kl_coordinator_context *context, const struct kl_group *group,
                              struct kl_str member_id, const struct kl_modern_metadata *metadata)
{
    const struct kl_consumer_fields *own = &((const struct kl_consumer_metadata *)metadata)->own;
    stored_classic classic = { .session_timeout_ms = metadata->session_timeout_ms };
    KL_EACH(protocol, own->protocols) {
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
        .subscribed_topic_regex = own->pattern.size > 0 ? own->pattern : KL_STR(""),
        .rebalance_timeout_ms = metadata->rebalance_timeout_ms,
        .server_assignor = own->assignor,
        .classic_member_metadata = metadata->is_classic ? &classic : NULL,
    };
    return kl_group_write(context, KL_CONSUMER_GROUP_MEMBER_METADATA_KEY, &key, &value);
}

static void read_classic(const stored_classic *classic, struct kl_arena *arena,
                         struct kl_consumer_metadata *metadata)
{
    struct kl_protocols *protocols = &metadata->own.protocols;
    protocols->items =
        KL_ARENA_ARRAY(arena, struct kl_protocol, classic->supported_protocols.count);
    KL_EACH(stored, classic->supported_protocols) {
        if (!kl_protocols_find(*protocols, stored->name)) {
            protocols->items[protocols->count++] =
                (struct kl_protocol){ stored->name, stored->metadata };
        }
    }
    metadata->modern.is_classic = protocols->count > 0;
    metadata->modern.session_timeout_ms = classic->session_timeout_ms;
}

void kl_consumer_replay_member(const struct kl_group_record *record)
{
    const struct kl_consumer_group_member_metadata_value *value = record->value;
    struct kl_modern_member *member = kl_modern_replay_member(record);
    if (!member) {
        return;
    }
    struct kl_consumer_metadata metadata = {
        .modern = {
            .instance_id = value->instance_id,
            .rack_id = value->rack_id,
            .client = { .id = value->client_id, .host = value->client_host },
            .topics = kl_names_sorted(record->arena, value->subscribed_topic_names),
            .rebalance_timeout_ms = value->rebalance_timeout_ms,
        },
        .own = { .pattern = value->subscribed_topic_regex, .assignor = value->server_assignor },
    };
    if (value->classic_member_metadata) {
        read_classic(value->classic_member_metadata, record->arena, &metadata);
    }
    kl_consumer_set_metadata(member, &metadata);
}

static stored_topics encode_partitions(struct kl_arena *arena, struct kl_assignment_set rest,
                                       bool has_epochs)
{
    stored_topics runs = { 0 };
    for (struct kl_assignment_topic run; kl_assignment_set_next_topic(&rest, arena, &run);) {
        *kl_consumer_group_current_member_assignment_value_topic_push(arena, &runs) =
            (stored_topic){ run.topic_id, run.partitions,
                            has_epochs ? run.epochs : (struct kl_i32_array){ 0 } };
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

/* An upper bound on the size of a set in a record that has assignment epochs. */
static size_t size_with_epochs(struct kl_assignment_set set)
{
    size_t size = 0;
    for (size_t i = 0; i < set.count; i++) {
        const bool is_new_topic =
            i == 0 || !kl_uuid_equal(set.items[i].topic_id, set.items[i - 1].topic_id);
        size += (2 * sizeof(int32_t)) + (is_new_topic ? sizeof(struct kl_uuid) + 12 : 0);
    }
    return size;
}

bool kl_consumer_write_current_assignment(struct kl_coordinator_context *context,
                                          const struct kl_modern_member *member,
                                          const struct kl_current_assignment *current)
{
    /* A record that would be too large leaves out the assignment epochs. That only makes the check
     * of commits stricter: they then need the member's current epoch. */
    const bool has_epochs = member->group->id.size + member->id.size +
                                size_with_epochs(current->assigned) +
                                size_with_epochs(current->pending_revocation) + 64 <=
                            context->max_record_bytes;
    const kl_modern_member_key key = { member->group->id, member->id };
    const struct kl_consumer_group_current_member_assignment_value value = {
        .member_epoch = current->epoch,
        .previous_member_epoch = current->previous_epoch,
        .state = (int8_t)current->state,
        .assigned_partitions = encode_partitions(&context->scratch, current->assigned, has_epochs),
        .partitions_pending_revocation =
            encode_partitions(&context->scratch, current->pending_revocation, has_epochs),
    };
    return kl_group_write(context, KL_CONSUMER_GROUP_CURRENT_MEMBER_ASSIGNMENT_KEY, &key, &value);
}

void kl_consumer_replay_current_assignment(const struct kl_group_record *record)
{
    const struct kl_consumer_group_current_member_assignment_value *value = record->value;
    if (!value) {
        kl_modern_replay_current(record, NULL);
        return;
    }
    const struct kl_current_assignment current = {
        .epoch = value->member_epoch,
        .previous_epoch = value->previous_member_epoch,
        .state = (enum kl_member_state)value->state,
        .assigned =
            decode_partitions(record->arena, value->assigned_partitions, value->member_epoch),
        .pending_revocation = decode_partitions(record->arena, value->partitions_pending_revocation,
                                                value->member_epoch),
    };
    kl_modern_replay_current(record, &current);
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
    struct kl_group *group = kl_modern_group_of_record(record, key->group_id);
    if (value) {
        const struct kl_str_array topics = kl_names_sorted(record->arena, value->topics);
        struct kl_consumer_pattern *pattern =
            kl_consumer_set_matches(group, key->regular_expression, &topics);
        pattern->age.image_offset = value->version;
        pattern->age.matched_wall_ms = value->timestamp;
    } else if (group) {
        kl_consumer_set_matches(group, key->regular_expression, NULL);
    }
}

void kl_consumer_write_pattern_removals(struct kl_coordinator_context *context,
                                        const struct kl_group *group)
{
    KL_MAP_EACH(struct kl_consumer_pattern, pattern, &kl_consumer_of(group)->patterns) {
        if (pattern->member_count == 0) {
            const struct kl_consumer_group_regular_expression_key key = { group->id,
                                                                          pattern->text };
            kl_group_write_tombstone(context, KL_CONSUMER_GROUP_REGULAR_EXPRESSION_KEY, &key);
        }
    }
}

void kl_consumer_write_tombstones(struct kl_coordinator_context *context, struct kl_group *group)
{
    KL_MAP_EACH(struct kl_modern_member, member, &kl_modern_of(group)->members) {
        kl_modern_write_removal(context, member);
    }
    kl_consumer_write_pattern_removals(context, group);
    kl_modern_write_tombstones(context, group, KL_CONSUMER_GROUP_PARTITION_METADATA_KEY);
}
