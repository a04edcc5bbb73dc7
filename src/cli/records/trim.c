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

struct deletion {
    int64_t offset;
    bool is_pending;
    int16_t error_code;
};

/* Sends the broker one DeleteRecords for all the pending partitions that it leads. Returns how many
 * of them are no longer pending. */
static size_t ask_leader(struct kl_cli *cli, const struct kl_metadata_response *metadata,
                         int32_t broker_id, struct kl_named_partition_array partitions,
                         struct deletion *deletions)
{
    struct kl_delete_records_request request = { .timeout_ms = kl_admin_timeout_ms(cli->admin) };
    for (size_t i = 0; i < partitions.count; i++) {
        const struct kl_named_partition partition = partitions.items[i];
        const struct kl_metadata_response_partition *state =
            kl_partitions_find(metadata, partition);
        if (deletions[i].is_pending && state && state->leader_id == broker_id) {
            struct kl_delete_records_request_topic *topic =
                KL_TOPIC_ENTRY(cli->arena, kl_delete_records_request_topic_push, request.topics,
                               name, partition.topic);
            *kl_delete_records_request_partition_push(cli->arena, &topic->partitions) =
                (struct kl_delete_records_request_partition){ .partition_index = partition.index,
                                                              .offset = deletions[i].offset };
        }
    }
    if (request.topics.count == 0) {
        return 0;
    }
    const struct kl_delete_records_response *response =
        kl_admin_attempt(cli->admin, broker_id, &kl_delete_records_schema, &request, 0).body;
    size_t ended_count = 0;
    for (size_t i = 0; response && i < response->topics.count; i++) {
        const struct kl_delete_records_response_topic *topic = &response->topics.items[i];
        KL_EACH(result, topic->partitions) {
            const ptrdiff_t at = kl_partitions_index(
                partitions, (struct kl_named_partition){ topic->name, result->partition_index });
            if (at >= 0 && deletions[at].is_pending) {
                deletions[at] = (struct deletion){
                    .offset = result->error_code ? deletions[at].offset : result->low_watermark,
                    .is_pending = kl_wire_error_is_retriable(result->error_code),
                    .error_code = result->error_code,
                };
                ended_count += !deletions[at].is_pending;
            }
        }
    }
    return ended_count;
}

/* Replaces each offset with the partition's new start offset, or with -1 after reporting an error.
 */
static void delete_records(struct kl_cli *cli, struct kl_named_partition_array partitions,
                           const int64_t *starts, int64_t *offsets)
{
    struct deletion *deletions = KL_ARENA_ARRAY(cli->arena, struct deletion, partitions.count);
    size_t pending_count = 0;
    for (size_t i = 0; i < partitions.count; i++) {
        const bool is_needed = offsets[i] > starts[i];
        deletions[i] = (struct deletion){ offsets[i], is_needed,
                                          is_needed ? KL_WIRE_REQUEST_TIMED_OUT : KL_WIRE_NONE };
        pending_count += is_needed;
    }
    const struct kl_str_array topics = kl_partitions_topics(cli->arena, partitions);
    for (int64_t deadline_ms = kl_admin_deadline_ms(cli->admin); pending_count > 0;) {
        const struct kl_metadata_response *metadata = kl_admin_metadata(cli->admin, &topics);
        const size_t count_before = pending_count;
        KL_EACH(broker, metadata->brokers) {
            pending_count -= ask_leader(cli, metadata, broker->node_id, partitions, deletions);
        }
        /* The timeout limits the time without progress, however many partitions there are. */
        if (pending_count < count_before) {
            deadline_ms = kl_admin_deadline_ms(cli->admin);
        } else if (!kl_admin_may_retry(cli->admin, deadline_ms)) {
            break;
        }
    }
    for (size_t i = 0; i < partitions.count; i++) {
        const int16_t code = deletions[i].error_code;
        const struct kl_str message =
            code == KL_WIRE_POLICY_VIOLATION
                ? KL_STR("The topic's cleanup.policy does not allow deletion.")
                : KL_STR_NULL;
        const bool is_done =
            kl_cli_succeeded(cli, code, message, "cannot trim %s:%d",
                             partitions.items[i].topic.data, partitions.items[i].index);
        offsets[i] = is_done ? deletions[i].offset : -1;
    }
}

void kl_topic_trim(struct kl_cli *cli)
{
    const struct kl_cli_position before = kl_position_parse(cli, "before", false);
    const bool should_execute = kl_cli_has(cli, "execute");
    const struct kl_named_partition_array partitions = kl_partitions_select(cli, cli->operands);
    const int64_t *starts = kl_partitions_offsets(cli, partitions, KL_EARLIEST_OFFSET);
    const int64_t *ends = kl_partitions_offsets(cli, partitions, KL_LATEST_OFFSET);
    int64_t *offsets = plan(cli, partitions, before, starts, ends);
    if (should_execute) {
        delete_records(cli, partitions, starts, offsets);
    }
    json_t *rows = json_array();
    for (size_t i = 0; i < partitions.count; i++) {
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
