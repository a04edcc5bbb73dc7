/* Implements the test clients of consumer.h. */
#include "consumer.h"

#include "klamm/group/pattern.h"

static const char *const names[] = { "a", "b", "c", "d" };

static struct kl_i32_array partitions_in(uint64_t mask, size_t topic)
{
    struct kl_i32_array partitions = { 0 };
    for (int32_t i = 0; i < 16; i++) {
        if (mask >> (16 * topic + (size_t)i) & 1U) {
            *kl_i32_push(&fixture.arena, &partitions) = i;
        }
    }
    return partitions;
}

static uint64_t mask_of(size_t topic, struct kl_i32_array partitions)
{
    uint64_t mask = 0;
    KL_EACH(partition, partitions) {
        mask |= UINT64_C(1) << (16 * topic + (size_t)*partition);
    }
    return mask;
}

static void take_assignment(struct consumer *consumer)
{
    consumer->assigned = 0;
    KL_EACH(topic, consumer->response.assignment->topic_partitions) {
        for (size_t i = 0; i < KL_COUNT_OF(names); i++) {
            if (kl_uuid_equal(topic->topic_id, topic_id(names[i]))) {
                consumer->assigned |= mask_of(i, topic->partitions);
            }
        }
    }
    consumer->owned |= consumer->assigned;
}

static enum kl_wire_error exchange(struct consumer *consumer,
                                   struct kl_consumer_group_heartbeat_request request)
{
    request.group_id = KL_STR("g");
    request.member_id = kl_str_from(consumer->id);
    request.instance_id = kl_str_from(consumer->instance);
    request.member_epoch = consumer->epoch;
    struct kl_consumer_heartbeat_call call = {
        .op = { .run = kl_group_consumer_heartbeat, .may_write = true },
        .client = { .id = KL_STR("client"), .host = KL_STR("/127.0.0.1") },
        .request = &request,
        .response = kl_consumer_group_heartbeat_response_defaults,
    };
    run(&call.op);
    struct kl_pattern_matches matches = { .pattern = call.wanted_pattern };
    if (call.wanted_pattern.data) {
        const struct kl_image *image = kl_image_builder_image(fixture.metadata);
        matches.image_offset = image->offset;
        if (kl_pattern_resolve(matches.pattern, image, &fixture.arena, &matches.topics, NULL)) {
            matches.fault = "refused";
        }
        size_t kept = 0;
        KL_EACH(topic, matches.topics) {
            if (!consumer->hidden || !kl_str_is(*topic, consumer->hidden)) {
                matches.topics.items[kept++] = *topic;
            }
        }
        matches.topics.count = kept;
        if (consumer->created_meanwhile) {
            create_topic(consumer->created_meanwhile, 1);
            consumer->created_meanwhile = NULL;
        }
        call.matches = &matches;
        run(&call.op);
        ck_assert_ptr_null(call.wanted_pattern.data);
    }
    ck_assert(is_answered(&call.op));
    consumer->response = call.response;
    if (call.response.error_code == KL_WIRE_NONE) {
        ck_assert_int_ne(call.response.member_epoch, 0);
        consumer->epoch = call.response.member_epoch;
        if (call.response.assignment) {
            take_assignment(consumer);
        }
    }
    return call.response.error_code;
}

enum kl_wire_error consumer_heartbeat(struct consumer *consumer)
{
    struct kl_consumer_group_heartbeat_request request = {
        .rebalance_timeout_ms = REBALANCE_MS,
        .subscribed_topic_names = split_commas(consumer->topics ? consumer->topics : "a"),
        .subscribed_topic_regex = kl_str_from(consumer->pattern ? consumer->pattern : ""),
        .server_assignor = kl_str_from(consumer->assignor),
    };
    for (size_t i = 0; i < KL_COUNT_OF(names); i++) {
        const struct kl_i32_array partitions = partitions_in(consumer->owned, i);
        if (partitions.count > 0) {
            *kl_consumer_group_heartbeat_request_topic_push(&fixture.arena,
                                                            &request.topic_partitions) =
                (struct kl_consumer_group_heartbeat_request_topic){ topic_id(names[i]),
                                                                    partitions };
        }
    }
    return exchange(consumer, request);
}

enum kl_wire_error minimal_heartbeat(struct consumer *consumer)
{
    return exchange(consumer, kl_consumer_group_heartbeat_request_defaults);
}

void acknowledge_assignment(struct consumer *consumer)
{
    consumer->owned = consumer->assigned;
    ck_assert_error(consumer_heartbeat(consumer), NONE);
}

enum kl_wire_error consumer_leave(struct consumer *consumer, int32_t epoch)
{
    consumer->epoch = epoch;
    const enum kl_wire_error error = minimal_heartbeat(consumer);
    consumer->epoch = 0;
    consumer->assigned = consumer->owned = 0;
    return error;
}

void converge(struct consumer *consumers, size_t count)
{
    for (int round = 0; round < 4; round++) {
        for (size_t i = 0; i < count; i++) {
            acknowledge_assignment(&consumers[i]);
        }
    }
    ck_assert_consumer_state("Stable");
}

struct kl_consumer_group_describe_response_group describe_consumers(struct replica *replica)
{
    struct kl_consumer_group_describe_response_group result = { .group_id = KL_STR("g") };
    struct kl_consumer_describe_call call = {
        .op.run = kl_group_consumer_describe,
        .result = &result,
    };
    run_on(replica, &call.op);
    return result;
}

const struct kl_consumer_assignment *assignment_of(uint64_t mask)
{
    struct kl_consumer_assignment *assignment =
        KL_ARENA_NEW(&fixture.arena, struct kl_consumer_assignment);
    for (size_t i = 0; i < KL_COUNT_OF(names); i++) {
        *kl_consumer_assignment_assigned_partition_push(&fixture.arena,
                                                        &assignment->assigned_partitions) =
            (struct kl_consumer_assignment_assigned_partition){ kl_str_from(names[i]),
                                                                partitions_in(mask, i) };
    }
    return assignment;
}

uint64_t mask_of_sync(const struct client *client)
{
    ck_assert_error(synced(client), NONE);
    struct kl_decoder decoder = { .rest = client->sync->response.assignment,
                                  .arena = &fixture.arena };
    struct kl_consumer_assignment assignment = { 0 };
    int16_t version = 0;
    ck_assert(decoder.rest.size == 0 ||
              (kl_decode_i16(&decoder, &version) &&
               kl_decode(&decoder, &kl_consumer_assignment_schema, version, &assignment)));
    uint64_t mask = 0;
    KL_EACH(topic, assignment.assigned_partitions) {
        mask |= mask_of((size_t)(topic->topic.data[0] - 'a'), topic->partitions);
    }
    return mask;
}

void send_masks(struct client *leader, const uint64_t *masks)
{
    struct kl_sync_group_request_assignment_array shares = { 0 };
    KL_EACH(member, leader->join->response.members) {
        *kl_sync_group_request_assignment_push(&fixture.arena, &shares) =
            (struct kl_sync_group_request_assignment){
                .member_id = member->member_id,
                .assignment = embed(&kl_consumer_assignment_schema, 3, assignment_of(*masks++)),
            };
    }
    send_assignments(leader, shares);
}
