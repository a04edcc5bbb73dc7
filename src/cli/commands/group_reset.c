/* `klamm group reset`: moves a group's committed offsets. */
#include "client/position.h"
#include "commands/group_state.h"
#include "commands/share_group.h"
#include "klamm/protocol/messages/offset_commit.h"
#include "output.h"

static int64_t committed_offset(const struct kl_committed_offsets *seen,
                                struct kl_named_partition partition)
{
    KL_EACH(other, seen->partitions) {
        if (other->index == partition.index && kl_str_equal(other->topic, partition.topic)) {
            return seen->offsets.items[other - seen->partitions.items];
        }
    }
    return -1;
}

static int64_t shifted(struct kl_cli *cli, const struct kl_committed_offsets *seen,
                       struct kl_named_partition partition, int64_t shift)
{
    const int64_t committed = committed_offset(seen, partition);
    if (committed < 0) {
        kl_cli_die(cli, KL_EXIT_FAILED,
                   "the group has no offset for %s:%d to shift; nothing was changed",
                   partition.topic.data, partition.index);
    }
    return shift > INT64_MAX - committed ? INT64_MAX : committed + shift;
}

/* Computes the new offsets. Each is clamped to its partition's range, so that no consumer falls
 * back on auto.offset.reset. */
static int64_t *plan(struct kl_cli *cli, struct kl_cli_position target,
                     const struct kl_committed_offsets *seen,
                     struct kl_named_partition_array partitions)
{
    int64_t *offsets = target.kind == KL_POSITION_TIME
                           ? kl_partitions_offsets(cli, partitions, target.number)
                           : KL_ARENA_ARRAY(cli->arena, int64_t, partitions.count);
    const int64_t *starts = kl_partitions_offsets(cli, partitions, KL_EARLIEST_OFFSET);
    const int64_t *ends = kl_partitions_offsets(cli, partitions, KL_LATEST_OFFSET);
    for (size_t i = 0; i < partitions.count; i++) {
        const struct kl_named_partition partition = partitions.items[i];
        if (starts[i] < 0 || ends[i] < 0 || offsets[i] == KL_UNKNOWN_OFFSET) {
            kl_cli_die(cli, KL_EXIT_UNREACHABLE,
                       "no leader gave the offsets of %s:%d; nothing was changed. --topic can "
                       "leave it out.",
                       partition.topic.data, partition.index);
        }
        if (target.kind == KL_POSITION_OFFSET) {
            offsets[i] = target.number;
        } else if (target.kind == KL_POSITION_SHIFT) {
            offsets[i] = shifted(cli, seen, partition, target.number);
        } else if (offsets[i] < 0) {
            offsets[i] = ends[i];
        }
        offsets[i] = KL_MAX(starts[i], KL_MIN(offsets[i], ends[i]));
    }
    return offsets;
}

static bool commit(struct kl_cli *cli, struct kl_str group,
                   struct kl_named_partition_array partitions, const int64_t *offsets)
{
    struct kl_offset_commit_request request = kl_offset_commit_request_defaults;
    request.group_id = group;
    KL_EACH(partition, partitions) {
        struct kl_offset_commit_request_topic *topic =
            KL_TOPIC_ENTRY(cli->arena, kl_offset_commit_request_topic_push, request.topics, name,
                           partition->topic);
        struct kl_offset_commit_request_partition *entry =
            kl_offset_commit_request_partition_push(cli->arena, &topic->partitions);
        entry->partition_index = partition->index;
        entry->committed_offset = *offsets++;
    }
    const struct kl_offset_commit_response *response =
        kl_admin_ask_coordinator(cli->admin, group, &kl_offset_commit_schema, &request);
    for (size_t i = 0; response && i < response->topics.count; i++) {
        const struct kl_offset_commit_response_topic *topic = &response->topics.items[i];
        KL_EACH(partition, topic->partitions) {
            kl_cli_succeeded(cli, partition->error_code, KL_STR_NULL, "cannot reset %.*s:%d",
                             KL_STR_ARG(topic->name), partition->partition_index);
        }
    }
    return cli->status == KL_EXIT_OK;
}

static void reset(struct kl_cli *cli)
{
    const struct kl_str name = cli->operands.items[0];
    const struct kl_cli_position target = kl_position_parse(cli, "to", true);
    const bool should_execute = kl_cli_has(cli, "execute");
    struct kl_group_description group;
    struct kl_committed_offsets seen;
    if (!kl_group_description_read(cli, name, &group)) {
        return;
    }
    if (kl_cli_has(cli, "share") && group.exists && !group.is_share) {
        kl_cli_die(cli, KL_EXIT_FAILED, "%s is a %s group, not a share group; nothing was changed",
                   name.data, group.type);
    }
    group.is_share |= kl_cli_has(cli, "share");
    if (!kl_committed_offsets_read(cli, name, &group, &seen)) {
        return;
    }
    if (should_execute && group.members.count > 0) {
        kl_cli_succeeded(cli, KL_WIRE_NON_EMPTY_GROUP, KL_STR_NULL, "cannot reset group %s",
                         name.data);
        return;
    }
    const struct kl_named_partition_array partitions =
        kl_cli_has(cli, "topic") ? kl_partitions_select(cli, kl_cli_values(cli, "topic"))
                                 : seen.partitions;
    if (partitions.count == 0) {
        kl_cli_die(cli, KL_EXIT_NOT_FOUND, "group %s has no offsets. Give it some with --topic.",
                   name.data);
    }
    const int64_t *offsets = plan(cli, target, &seen, partitions);
    if (should_execute &&
        !(group.is_share ? kl_share_offsets_write : commit)(cli, name, partitions, offsets)) {
        return;
    }
    json_t *rows = json_array();
    KL_EACH(partition, partitions) {
        KL_JSON_PUSH(rows, { "topic", kl_json_text(partition->topic) },
                     { "partition", json_integer(partition->index) },
                     { "old_offset", kl_json_integer_or_null(committed_offset(&seen, *partition)) },
                     { "new_offset", json_integer(*offsets++) });
    }
    kl_output_table(cli, "partitions", rows, 2, NULL);
    kl_output_note(cli, should_execute ? "The offsets are committed."
                                       : "Nothing has changed. Add --execute to commit these.");
    if (cli->document) {
        kl_output_key_values(cli, KL_JSON_OBJECT({ "executed", json_boolean(should_execute) }));
    }
}

const struct kl_command kl_reset_commands[] = {
    {
        .name = "group reset",
        .operands = "GROUP",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Moves an idle group's offsets.",
        .details = "Without --execute it only shows what it would do. An offset outside a partition "
                   "becomes its start or its end.",
        .options = {
            { "to", "WHERE",
              "earliest, latest, an offset, a shift such as -100 or +5, an age such as 90s, 15m, 2h "
              "or 7d, or a time such as 2026-01-31T09:00:00Z.",
              .is_required = true },
            { "topic", "TOPIC[:0,1]",
              "The partitions to move. May be repeated. The default is all that the group has an "
              "offset for.",
              .is_repeatable = true },
            { "share", NULL, "If the group does not exist yet, create it as a share group." },
            { "execute", NULL, "Commit the new offsets." },
        },
        .examples = { "group reset billing --to 2h", "group reset billing --topic orders:0 --to earliest --execute" },
        .run = reset,
    },
    { 0 },
};
