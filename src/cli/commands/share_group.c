/* Reads a share group's members and start offsets from its coordinator, and moves the offsets. */
#include "commands/share_group.h"

#include "klamm/protocol/messages/share_group_describe.h"
#include "klamm/protocol/messages/share_group_offsets.h"

static void take_group(struct kl_arena *arena,
                       const struct kl_share_group_describe_response_group *found,
                       struct kl_group_description *group)
{
    *group = (struct kl_group_description){ true, "share", found->group_state, found->assignor_name,
                                            .is_share = true };
    KL_EACH(from, found->members) {
        struct kl_member_description *member = kl_member_description_push(arena, &group->members);
        *member = (struct kl_member_description){ from->member_id, KL_STR_NULL, from->client_id,
                                                  from->client_host };
        KL_EACH(topic, from->assignment.topic_partitions) {
            kl_member_description_assign(arena, member, topic->topic_name, topic->partitions);
        }
    }
}

bool kl_share_group_read(struct kl_cli *cli, struct kl_str name, struct kl_group_description *group)
{
    if (!kl_admin_supports(cli->admin, &kl_share_group_describe_schema)) {
        return true;
    }
    struct kl_share_group_describe_request request = kl_share_group_describe_request_defaults;
    *kl_str_push(cli->arena, &request.group_ids) = name;
    const struct kl_share_group_describe_response *response =
        kl_admin_ask_coordinator(cli->admin, name, &kl_share_group_describe_schema, &request);
    if (!response || response->groups.count != 1) {
        return false;
    }
    const struct kl_share_group_describe_response_group *found = response->groups.items;
    if (found->error_code == KL_WIRE_NONE) {
        take_group(cli->arena, found, group);
    }
    return found->error_code == KL_WIRE_GROUP_ID_NOT_FOUND ||
           found->error_code == KL_WIRE_UNSUPPORTED_VERSION ||
           kl_cli_succeeded(cli, found->error_code, found->error_message, "group %.*s",
                            KL_STR_ARG(name));
}

bool kl_share_offsets_read(struct kl_cli *cli, struct kl_str name,
                           struct kl_committed_offsets *offsets)
{
    *offsets = (struct kl_committed_offsets){ 0 };
    struct kl_describe_share_group_offsets_request request = { 0 };
    *kl_describe_share_group_offsets_request_group_push(cli->arena, &request.groups) =
        (struct kl_describe_share_group_offsets_request_group){ name, { .is_null = true } };
    const struct kl_describe_share_group_offsets_response *response = kl_admin_ask_coordinator(
        cli->admin, name, &kl_describe_share_group_offsets_schema, &request);
    if (!response || response->groups.count != 1) {
        return false;
    }
    const struct kl_describe_share_group_offsets_response_group *found = response->groups.items;
    KL_EACH(topic, found->topics) {
        const struct kl_str topic_name = kl_arena_str(cli->arena, topic->topic_name);
        KL_EACH(partition, topic->partitions) {
            *kl_named_partition_push(cli->arena, &offsets->partitions) =
                (struct kl_named_partition){ topic_name, partition->partition_index };
            *kl_i64_push(cli->arena, &offsets->offsets) =
                partition->error_code == KL_WIRE_NONE ? partition->start_offset : -1;
            *kl_i64_push(cli->arena, &offsets->lags) = partition->lag;
        }
    }
    return kl_cli_succeeded(cli, found->error_code, found->error_message,
                            "cannot read the offsets of group %.*s", KL_STR_ARG(name));
}

bool kl_share_offsets_write(struct kl_cli *cli, struct kl_str name,
                            struct kl_named_partition_array partitions, const int64_t *offsets)
{
    struct kl_alter_share_group_offsets_request request = { .group_id = name };
    KL_EACH(partition, partitions) {
        struct kl_alter_share_group_offsets_request_topic *topic =
            KL_TOPIC_ENTRY(cli->arena, kl_alter_share_group_offsets_request_topic_push,
                           request.topics, topic_name, partition->topic);
        *kl_alter_share_group_offsets_request_partition_push(cli->arena, &topic->partitions) =
            (struct kl_alter_share_group_offsets_request_partition){ partition->index, *offsets++ };
    }
    const struct kl_alter_share_group_offsets_response *response =
        kl_admin_ask_coordinator(cli->admin, name, &kl_alter_share_group_offsets_schema, &request);
    if (!response || !kl_cli_succeeded(cli, response->error_code, response->error_message,
                                       "cannot reset group %.*s", KL_STR_ARG(name))) {
        return false;
    }
    KL_EACH(topic, response->responses) {
        KL_EACH(partition, topic->partitions) {
            kl_cli_succeeded(cli, partition->error_code, partition->error_message,
                             "cannot reset %.*s:%d", KL_STR_ARG(topic->topic_name),
                             partition->partition_index);
        }
    }
    return cli->status == KL_EXIT_OK;
}
