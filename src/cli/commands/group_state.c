/* Reads a group's members and committed offsets from its coordinator, under any group
 * protocol. */
#include "commands/group_state.h"

#include "commands/share_group.h"
#include "klamm/protocol/messages/consumer_group_describe.h"
#include "klamm/protocol/messages/consumer_protocol.h"
#include "klamm/protocol/messages/describe_groups.h"
#include "klamm/protocol/messages/offset_fetch.h"
#include "klamm/protocol/messages/streams_group_describe.h"

void kl_member_description_assign(struct kl_arena *arena, struct kl_member_description *member,
                                  struct kl_str topic, struct kl_i32_array indexes)
{
    topic = kl_arena_str(arena, topic);
    KL_EACH(index, indexes) {
        *kl_named_partition_push(arena, &member->partitions) =
            (struct kl_named_partition){ topic, *index };
    }
}

static void take_consumer_group(struct kl_arena *arena,
                                const struct kl_consumer_group_describe_response_group *found,
                                struct kl_group_description *group)
{
    *group =
        (struct kl_group_description){ true, "consumer", found->group_state, found->assignor_name };
    KL_EACH(from, found->members) {
        struct kl_member_description *member = kl_member_description_push(arena, &group->members);
        *member = (struct kl_member_description){ from->member_id, from->instance_id,
                                                  from->client_id, from->client_host };
        KL_EACH(topic, from->assignment.topic_partitions) {
            kl_member_description_assign(arena, member, topic->topic_name, topic->partitions);
        }
    }
}

/* The group's leader, a client, encoded this assignment. If it is malformed, the member is shown
 * without partitions. */
static void take_assignment(struct kl_arena *arena, struct kl_bytes bytes,
                            struct kl_member_description *member)
{
    struct kl_decoder decoder = { .rest = bytes, .arena = arena };
    struct kl_consumer_assignment assignment;
    int16_t version;
    if (kl_decode_i16(&decoder, &version) &&
        kl_decode(&decoder, &kl_consumer_assignment_schema, 0, &assignment)) {
        KL_EACH(topic, assignment.assigned_partitions) {
            kl_member_description_assign(arena, member, topic->topic, topic->partitions);
        }
    }
}

static void take_classic_group(struct kl_arena *arena,
                               const struct kl_describe_groups_response_group *found,
                               struct kl_group_description *group)
{
    *group = (struct kl_group_description){ true, "classic", found->group_state,
                                            found->protocol_data.size ? found->protocol_data
                                                                      : KL_STR_NULL };
    KL_EACH(from, found->members) {
        struct kl_member_description *member = kl_member_description_push(arena, &group->members);
        *member = (struct kl_member_description){ from->member_id, from->group_instance_id,
                                                  from->client_id, from->client_host };
        if (kl_str_is(found->protocol_type, "consumer")) {
            take_assignment(arena, from->member_assignment, member);
        }
    }
}

static bool read_classic(struct kl_cli *cli, struct kl_str name, struct kl_group_description *group)
{
    struct kl_describe_groups_request request = kl_describe_groups_request_defaults;
    *kl_str_push(cli->arena, &request.groups) = name;
    const struct kl_describe_groups_response *response =
        kl_admin_ask_coordinator(cli->admin, name, &kl_describe_groups_schema, &request);
    if (!response || response->groups.count != 1) {
        return false;
    }
    const struct kl_describe_groups_response_group *found = response->groups.items;
    if (found->error_code == KL_WIRE_NONE && !kl_str_is(found->group_state, "Dead")) {
        take_classic_group(cli->arena, found, group);
    }
    return found->error_code == KL_WIRE_GROUP_ID_NOT_FOUND ||
           kl_cli_succeeded(cli, found->error_code, found->error_message, "group %.*s",
                            KL_STR_ARG(name));
}

/* An active task reads one partition of each source and repartition topic of its subtopology. */
static void assign_tasks(struct kl_arena *arena, struct kl_member_description *member,
                         const struct kl_streams_group_describe_response_subtopology *subtopology,
                         const struct kl_metadata_response *metadata, struct kl_i32_array tasks)
{
    KL_EACH(topic, metadata->topics) {
        bool is_read = false;
        KL_EACH(name, subtopology->source_topics) {
            is_read = is_read || kl_str_equal(*name, topic->name);
        }
        KL_EACH(internal, subtopology->repartition_source_topics) {
            is_read = is_read || kl_str_equal(internal->name, topic->name);
        }
        for (size_t i = 0; is_read && i < tasks.count; i++) {
            if ((size_t)tasks.items[i] < topic->partitions.count) {
                kl_member_description_assign(arena, member, topic->name,
                                             kl_i32_array_of(&tasks.items[i], 1));
            }
        }
    }
}

static void take_streams_group(struct kl_cli *cli,
                               const struct kl_streams_group_describe_response_group *found,
                               struct kl_group_description *group)
{
    *group =
        (struct kl_group_description){ true, "streams", found->group_state, found->assignor_name };
    struct kl_streams_group_describe_response_subtopology_array subtopologies = { 0 };
    subtopologies = found->topology ? found->topology->subtopologies : subtopologies;
    struct kl_str_array topics = { 0 };
    KL_EACH(subtopology, subtopologies) {
        KL_EACH(name, subtopology->source_topics) {
            *kl_str_push(cli->arena, &topics) = *name;
        }
        KL_EACH(internal, subtopology->repartition_source_topics) {
            *kl_str_push(cli->arena, &topics) = internal->name;
        }
    }
    const struct kl_metadata_response *metadata = kl_admin_metadata(cli->admin, &topics);
    KL_EACH(from, found->members) {
        struct kl_member_description *member =
            kl_member_description_push(cli->arena, &group->members);
        *member = (struct kl_member_description){ from->member_id, from->instance_id,
                                                  from->client_id, from->client_host };
        KL_EACH(tasks, from->assignment.active_tasks) {
            KL_EACH(subtopology, subtopologies) {
                if (kl_str_equal(subtopology->subtopology_id, tasks->subtopology_id)) {
                    assign_tasks(cli->arena, member, subtopology, metadata, tasks->partitions);
                }
            }
        }
    }
}

static bool read_streams(struct kl_cli *cli, struct kl_str name, struct kl_group_description *group)
{
    if (name.size == 0 || !kl_admin_supports(cli->admin, &kl_streams_group_describe_schema)) {
        return true;
    }
    struct kl_streams_group_describe_request request = kl_streams_group_describe_request_defaults;
    *kl_str_push(cli->arena, &request.group_ids) = name;
    const struct kl_streams_group_describe_response *response =
        kl_admin_ask_coordinator(cli->admin, name, &kl_streams_group_describe_schema, &request);
    if (!response || response->groups.count != 1) {
        return false;
    }
    const struct kl_streams_group_describe_response_group *found = response->groups.items;
    if (found->error_code == KL_WIRE_NONE) {
        take_streams_group(cli, found, group);
    }
    return found->error_code == KL_WIRE_GROUP_ID_NOT_FOUND ||
           found->error_code == KL_WIRE_UNSUPPORTED_VERSION ||
           kl_cli_succeeded(cli, found->error_code, found->error_message, "group %.*s",
                            KL_STR_ARG(name));
}

bool kl_group_description_read(struct kl_cli *cli, struct kl_str name,
                               struct kl_group_description *group)
{
    *group = (struct kl_group_description){ 0 };
    /* Old clients may commit under the empty group id, which only DescribeGroups accepts. */
    if (name.size == 0 || !kl_admin_supports(cli->admin, &kl_consumer_group_describe_schema)) {
        return read_classic(cli, name, group);
    }
    struct kl_consumer_group_describe_request request = kl_consumer_group_describe_request_defaults;
    *kl_str_push(cli->arena, &request.group_ids) = name;
    const struct kl_consumer_group_describe_response *response =
        kl_admin_ask_coordinator(cli->admin, name, &kl_consumer_group_describe_schema, &request);
    if (!response || response->groups.count != 1) {
        return false;
    }
    const struct kl_consumer_group_describe_response_group *found = response->groups.items;
    if (found->error_code == KL_WIRE_GROUP_ID_NOT_FOUND ||
        found->error_code == KL_WIRE_UNSUPPORTED_VERSION) {
        return read_classic(cli, name, group) &&
               (group->exists || read_streams(cli, name, group)) &&
               (group->exists || kl_share_group_read(cli, name, group));
    }
    take_consumer_group(cli->arena, found, group);
    return kl_cli_succeeded(cli, found->error_code, found->error_message, "group %.*s",
                            KL_STR_ARG(name));
}

bool kl_committed_offsets_read(struct kl_cli *cli, struct kl_str name,
                               const struct kl_group_description *group,
                               struct kl_committed_offsets *offsets)
{
    if (group->is_share) {
        return kl_share_offsets_read(cli, name, offsets);
    }
    *offsets = (struct kl_committed_offsets){ 0 };
    struct kl_offset_fetch_request request = kl_offset_fetch_request_defaults;
    request.group_id = name;
    request.topics.is_null = true;
    const struct kl_offset_fetch_response *response =
        kl_admin_ask_coordinator(cli->admin, name, &kl_offset_fetch_schema, &request);
    if (!response || !kl_cli_succeeded(cli, response->error_code, KL_STR_NULL,
                                       "cannot read the offsets of group %.*s", KL_STR_ARG(name))) {
        return false;
    }
    KL_EACH(topic, response->topics) {
        const struct kl_str topic_name = kl_arena_str(cli->arena, topic->name);
        KL_EACH(partition, topic->partitions) {
            if (partition->committed_offset >= 0) {
                *kl_named_partition_push(cli->arena, &offsets->partitions) =
                    (struct kl_named_partition){ topic_name, partition->partition_index };
                *kl_i64_push(cli->arena, &offsets->offsets) = partition->committed_offset;
            }
        }
    }
    return true;
}
