/* Encodes the consumer protocol's messages, and divides each topic's partitions into ranges. */
#include "records/range_assignor.h"

#include "klamm/base/name_counts.h"
#include "klamm/protocol/messages/consumer_protocol.h"

/* Later versions only append fields, none of which this assignor needs. */
#define PROTOCOL_VERSION 0

static struct kl_bytes encode(struct kl_arena *arena, const struct kl_schema *schema,
                              const void *message)
{
    struct kl_buf out = { 0 };
    kl_encode_i16(&out, PROTOCOL_VERSION);
    kl_encode_buf(&out, schema, PROTOCOL_VERSION, message);
    const struct kl_bytes bytes = kl_arena_bytes(arena, kl_buf_bytes(&out));
    kl_buf_fini(&out);
    return bytes;
}

/* Another client wrote the bytes. If they are malformed, the result is an empty message. */
static void *decode(struct kl_arena *arena, const struct kl_schema *schema, struct kl_bytes bytes)
{
    struct kl_decoder decoder = { .rest = bytes, .arena = arena };
    void *message = kl_message_new(schema, arena);
    int16_t version;
    return kl_decode_i16(&decoder, &version) &&
                   kl_decode(&decoder, schema, PROTOCOL_VERSION, message)
               ? message
               : kl_message_new(schema, arena);
}

struct kl_bytes kl_subscription_encode(struct kl_arena *arena, struct kl_str_array topics)
{
    struct kl_consumer_subscription subscription = kl_consumer_subscription_defaults;
    subscription.topics = topics;
    return encode(arena, &kl_consumer_subscription_schema, &subscription);
}

struct kl_named_partition_array kl_assignment_decode(struct kl_arena *arena, struct kl_bytes bytes)
{
    const struct kl_consumer_assignment *assignment =
        decode(arena, &kl_consumer_assignment_schema, bytes);
    struct kl_named_partition_array partitions = { 0 };
    KL_EACH(topic, assignment->assigned_partitions) {
        const struct kl_str name = kl_arena_str(arena, topic->topic);
        KL_EACH(index, topic->partitions) {
            *kl_named_partition_push(arena, &partitions) =
                (struct kl_named_partition){ name, *index };
        }
    }
    return partitions;
}

static struct kl_str_array topics_of(struct kl_arena *arena,
                                     const struct kl_join_group_response_member *member)
{
    const struct kl_consumer_subscription *subscription =
        decode(arena, &kl_consumer_subscription_schema, member->metadata);
    return subscription->topics;
}

struct kl_str_array kl_subscribed_topics(struct kl_arena *arena,
                                         struct kl_join_group_response_member_array members)
{
    struct kl_name_counts *seen = kl_name_counts_new(arena);
    struct kl_str_array distinct = { 0 };
    KL_EACH(member, members) {
        const struct kl_str_array topics = topics_of(arena, member);
        KL_EACH(topic, topics) {
            if (kl_name_counts_get(seen, *topic) == 0) {
                *kl_str_push(arena, &distinct) = kl_name_counts_add(seen, *topic);
            }
        }
    }
    return distinct;
}

/* A static member's instance id outlasts its member id, so it keeps its partitions (KIP-345). */
static int compare_members(const void *left, const void *right)
{
    const struct kl_join_group_response_member *a = left;
    const struct kl_join_group_response_member *b = right;
    const int order = kl_str_compare(a->group_instance_id, b->group_instance_id);
    return order != 0 ? order : kl_str_compare(a->member_id, b->member_id);
}

struct subscriber {
    struct kl_name_counts *topics;
    struct kl_consumer_assignment assignment;
};

static void assign_topic(struct kl_arena *arena, const struct kl_metadata_response_topic *topic,
                         struct subscriber *subscribers, size_t count)
{
    size_t waiting = 0;
    for (size_t i = 0; i < count; i++) {
        waiting += kl_name_counts_get(subscribers[i].topics, topic->name) > 0;
    }
    size_t next = 0;
    for (size_t i = 0; i < count && waiting > 0 && next < topic->partitions.count; i++) {
        if (kl_name_counts_get(subscribers[i].topics, topic->name) == 0) {
            continue;
        }
        struct kl_consumer_assignment_assigned_partition *range =
            kl_consumer_assignment_assigned_partition_push(
                arena, &subscribers[i].assignment.assigned_partitions);
        range->topic = topic->name;
        range->partitions =
            kl_i32_array(arena, (topic->partitions.count - next + waiting - 1) / waiting);
        KL_EACH(index, range->partitions) {
            *index = (int32_t)next++;
        }
        waiting--;
    }
}

struct kl_sync_group_request_assignment_array
kl_range_assign(struct kl_arena *arena, struct kl_join_group_response_member_array members,
                const struct kl_metadata_response *metadata)
{
    qsort(members.items, members.count, sizeof(*members.items), compare_members);
    struct subscriber *subscribers = KL_ARENA_ARRAY(arena, struct subscriber, members.count);
    for (size_t i = 0; i < members.count; i++) {
        subscribers[i] =
            (struct subscriber){ kl_name_counts_new(arena), kl_consumer_assignment_defaults };
        const struct kl_str_array topics = topics_of(arena, &members.items[i]);
        KL_EACH(topic, topics) {
            kl_name_counts_add(subscribers[i].topics, *topic);
        }
    }
    KL_EACH(topic, metadata->topics) {
        assign_topic(arena, topic, subscribers, members.count);
    }
    struct kl_sync_group_request_assignment_array assignments =
        kl_sync_group_request_assignment_array(arena, members.count);
    for (size_t i = 0; i < members.count; i++) {
        assignments.items[i].member_id = members.items[i].member_id;
        assignments.items[i].assignment =
            encode(arena, &kl_consumer_assignment_schema, &subscribers[i].assignment);
    }
    return assignments;
}
