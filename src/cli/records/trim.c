/* `klamm topic trim`: raises the start offsets of partitions. */
#include <inttypes.h>

#include "client/position.h"
#include "klamm/protocol/messages/delete_records.h"
#include "output.h"
#include "records/commands.h"

/* Returns each partition's new start offset. Ends the process unless every one is valid. */
static int64_t *plan(struct kl_cli *cli, struct kl_named_partition_array partitions,
                     struct kl_cli_position before, const int64_t *starts, const int64_t *ends)
{
    /* The end offsets were read first, so a record that arrives meanwhile is never deleted for
     * want of one that is recent enough. */
    int64_t *offsets = before.kind == KL_POSITION_TIME
                           ? kl_partitions_offsets(cli, partitions, before.number)
                           : KL_ARENA_ARRAY(cli->arena, int64_t, partitions.count);
    for (size_t i = 0; i < partitions.count; i++) {
        const struct kl_named_partition partition = partitions.items[i];
        if (starts[i] < 0 || ends[i] < 0 || offsets[i] == KL_UNKNOWN_OFFSET) {
            kl_cli_die(cli, KL_EXIT_UNREACHABLE,
                       "no leader gave the offsets of %s:%d; nothing was deleted",
                       partition.topic.data, partition.index);
        }
        if (before.kind == KL_POSITION_OFFSET && before.number > ends[i]) {
            kl_cli_die(cli, KL_EXIT_FAILED, "%s:%d ends at offset %" PRId64 "; nothing was deleted",
                       partition.topic.data, partition.index, ends[i]);
        }
        if (before.kind == KL_POSITION_OFFSET) {
            offsets[i] = before.number;
        } else if (offsets[i] < 0 || offsets[i] > ends[i]) {
            offsets[i] = ends[i];
        }
        offsets[i] = KL_MAX(offsets[i], starts[i]);
    }
    return offsets;
}

/* Sends one DeleteRecords to the partition's leader. Returns its result, or NULL if there is no
 * leader or no answer. */
static const struct kl_delete_records_response_partition *
ask_leader(struct kl_cli *cli, struct kl_named_partition partition, int64_t offset)
{
    const struct kl_metadata_response_partition *state = kl_partitions_find(
        kl_admin_metadata(cli->admin, &(struct kl_str_array){ &partition.topic, 1 }), partition);
    if (!state || state->leader_id < 0) {
        return NULL;
    }
    struct kl_delete_records_request_partition entry = { .partition_index = partition.index,
                                                         .offset = offset };
    struct kl_delete_records_request_topic topic = { .name = partition.topic,
                                                     .partitions = { &entry, 1 } };
    const struct kl_delete_records_request request = {
        .topics = { &topic, 1 },
        .timeout_ms = kl_admin_timeout_ms(cli->admin),
    };
    const struct kl_delete_records_response *response =
        kl_admin_attempt(cli->admin, state->leader_id, &kl_delete_records_schema, &request, 0).body;
    const bool is_complete =
        response && response->topics.count == 1 && response->topics.items[0].partitions.count == 1;
    return is_complete ? response->topics.items[0].partitions.items : NULL;
}

/* Returns the new start offset, or -1 after reporting an error. */
static int64_t delete_records(struct kl_cli *cli, struct kl_named_partition partition,
                              int64_t offset)
{
    const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
    const struct kl_delete_records_response_partition *result;
    do {
        result = ask_leader(cli, partition, offset);
    } while ((!result || kl_wire_error_is_retriable(result->error_code)) &&
             kl_admin_may_retry(cli->admin, deadline_ms));
    const int16_t code = result ? result->error_code : KL_WIRE_REQUEST_TIMED_OUT;
    const struct kl_str message =
        code == KL_WIRE_POLICY_VIOLATION
            ? KL_STR("The topic's cleanup.policy does not allow deletion.")
            : KL_STR_NULL;
    kl_cli_succeeded(cli, code, message, "cannot trim %s:%d", partition.topic.data,
                     partition.index);
    return result && code == KL_WIRE_NONE ? result->low_watermark : -1;
}

void kl_topic_trim(struct kl_cli *cli)
{
    const struct kl_cli_position before = kl_position_parse(cli, "before", false);
    const bool should_execute = kl_cli_has(cli, "execute");
    const struct kl_named_partition_array partitions = kl_partitions_select(cli, cli->operands);
    const int64_t *starts = kl_partitions_offsets(cli, partitions, KL_EARLIEST_OFFSET);
    const int64_t *ends = kl_partitions_offsets(cli, partitions, KL_LATEST_OFFSET);
    int64_t *offsets = plan(cli, partitions, before, starts, ends);
    json_t *rows = json_array();
    for (size_t i = 0; i < partitions.count; i++) {
        if (should_execute && offsets[i] > starts[i]) {
            struct kl_arena *const lasting = cli->arena;
            struct kl_arena responses = { 0 };
            cli->arena = &responses;
            offsets[i] = delete_records(cli, partitions.items[i], offsets[i]);
            cli->arena = lasting;
            kl_arena_fini(&responses);
        }
        KL_JSON_PUSH(rows, { "topic", kl_json_text(partitions.items[i].topic) },
                     { "partition", json_integer(partitions.items[i].index) },
                     { "old_start", json_integer(starts[i]) },
                     { "new_start", kl_json_integer_or_null(offsets[i]) },
                     { "end_offset", json_integer(ends[i]) });
    }
    kl_output_table(cli, "partitions", rows, 2, NULL);
    if (!should_execute) {
        kl_output_note(cli, "Nothing has changed. Add --execute to delete the records.");
    }
    if (cli->document) {
        kl_output_key_values(cli, KL_JSON_OBJECT({ "executed", json_boolean(should_execute) }));
    }
}
