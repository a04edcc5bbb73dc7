/* Implements the test client of classic.h. */
#include "classic.h"

static struct kl_str text_or(const char *text, const char *fallback)
{
    return kl_str_from(text ? text : fallback);
}

void send_join(struct client *client)
{
    struct kl_consumer_subscription subscription = kl_consumer_subscription_defaults;
    subscription.topics = split_commas(client->topics ? client->topics : "a");
    if (client->owned) {
        KL_EACH(topic, client->owned->assigned_partitions) {
            *kl_consumer_subscription_owned_partition_push(&fixture.arena,
                                                           &subscription.owned_partitions) =
                (struct kl_consumer_subscription_owned_partition){ topic->topic,
                                                                   topic->partitions };
        }
    }
    struct kl_join_group_request *request =
        KL_ARENA_NEW(&fixture.arena, struct kl_join_group_request);
    *request = (struct kl_join_group_request){
        .group_id = text_or(client->group, "g"),
        .session_timeout_ms = SESSION_MS,
        .rebalance_timeout_ms = REBALANCE_MS,
        .member_id = text_or(client->id, ""),
        .group_instance_id = kl_str_from(client->instance),
        .protocol_type = text_or(client->type, "consumer"),
    };
    const struct kl_str_array names = split_commas(client->protocols ? client->protocols : "range");
    KL_EACH(name, names) {
        *kl_join_group_request_protocol_push(&fixture.arena, &request->protocols) =
            (struct kl_join_group_request_protocol){
                .name = *name,
                .metadata = client->metadata.data
                                ? client->metadata
                                : embed(&kl_consumer_subscription_schema, 3, &subscription),
            };
    }
    const int16_t old_version = client->instance ? 5 : 3;
    client->join = KL_ARENA_NEW(&fixture.arena, struct kl_join_call);
    *client->join = (struct kl_join_call){
        .op = { .run = kl_group_join, .may_write = true },
        .version = client->is_old ? old_version : 9,
        .client = { .id = KL_STR("client"), .host = KL_STR("/127.0.0.1") },
        .request = request,
        .response = kl_join_group_response_defaults,
    };
    run(&client->join->op);
}

enum kl_wire_error joined(struct client *client)
{
    ck_assert_msg(is_answered(&client->join->op), "the join still waits");
    const struct kl_join_group_response *response = &client->join->response;
    if (response->error_code == KL_WIRE_NONE ||
        response->error_code == KL_WIRE_MEMBER_ID_REQUIRED) {
        client->id = kl_arena_str(&fixture.arena, response->member_id).data;
        client->generation = response->generation_id;
    }
    return response->error_code;
}

void join(struct client *client)
{
    send_join(client);
    if (is_answered(&client->join->op) && joined(client) == KL_WIRE_MEMBER_ID_REQUIRED) {
        send_join(client);
    }
}

bool leads(const struct client *client)
{
    return client->id && kl_str_is(client->join->response.leader, client->id);
}

void send_assignments(struct client *client, struct kl_sync_group_request_assignment_array shares)
{
    struct kl_sync_group_request *request =
        KL_ARENA_NEW(&fixture.arena, struct kl_sync_group_request);
    *request = (struct kl_sync_group_request){
        .group_id = text_or(client->group, "g"),
        .generation_id = client->generation,
        .member_id = text_or(client->id, ""),
        .group_instance_id = kl_str_from(client->instance),
        .assignments = shares,
    };
    client->sync = KL_ARENA_NEW(&fixture.arena, struct kl_sync_call);
    *client->sync = (struct kl_sync_call){
        .op = { .run = kl_group_sync, .may_write = true },
        .request = request,
        .response = kl_sync_group_response_defaults,
    };
    run(&client->sync->op);
}

void send_sync(struct client *client)
{
    struct kl_sync_group_request_assignment_array shares = { 0 };
    KL_EACH(member, client->join->response.members) {
        *kl_sync_group_request_assignment_push(&fixture.arena, &shares) =
            (struct kl_sync_group_request_assignment){
                .member_id = member->member_id,
                .assignment = kl_str_bytes(member->member_id),
            };
    }
    send_assignments(client, shares);
}

enum kl_wire_error synced(const struct client *client)
{
    ck_assert_msg(is_answered(&client->sync->op), "the sync still waits");
    return client->sync->response.error_code;
}

enum kl_wire_error heartbeat(const struct client *client)
{
    const struct kl_heartbeat_request request = {
        .group_id = text_or(client->group, "g"),
        .generation_id = client->generation,
        .member_id = text_or(client->id, ""),
        .group_instance_id = kl_str_from(client->instance),
    };
    struct kl_heartbeat_call call = { .op.run = kl_group_heartbeat, .request = &request };
    run(&call.op);
    ck_assert(is_answered(&call.op));
    return call.error;
}

enum kl_wire_error leave(const struct client *client)
{
    struct kl_leave_group_response_member member = {
        .member_id = text_or(client->id, ""),
        .group_instance_id = kl_str_from(client->instance),
    };
    struct kl_leave_call call = {
        .op = { .run = kl_group_leave, .may_write = true },
        .group_id = text_or(client->group, "g"),
        .members = { .items = &member, .count = 1 },
    };
    run(&call.op);
    ck_assert(is_answered(&call.op));
    return member.error_code;
}

void complete_rebalance(struct client *clients, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        join(&clients[i]);
    }
    pass_ms(0);
    for (size_t i = 0; i < count; i++) {
        ck_assert_error(joined(&clients[i]), NONE);
        send_sync(&clients[i]);
    }
    for (size_t i = 0; i < count; i++) {
        ck_assert_error(synced(&clients[i]), NONE);
        ck_assert_text(kl_bytes_str(clients[i].sync->response.assignment), clients[i].id);
    }
}
