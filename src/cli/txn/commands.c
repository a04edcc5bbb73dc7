/* `klamm txn`: lists and describes transactions, and finds and aborts those that hang. */
#include <inttypes.h>

#include "client/position.h"
#include "klamm/base/clock.h"
#include "klamm/protocol/messages/init_producer_id.h"
#include "klamm/protocol/messages/write_txn_markers.h"
#include "output.h"
#include "txn/open_transactions.h"

/* The default of transaction.max.timeout.ms, after which a coordinator has ended any transaction
 * that it knows. */
#define DEFAULT_MIN_IDLE "15m"

static json_t *time_of(struct kl_cli *cli, int64_t timestamp)
{
    return kl_json_text(kl_timestamp_format(cli->arena, timestamp));
}

static void list(struct kl_cli *cli)
{
    struct kl_list_transactions_request request = kl_list_transactions_request_defaults;
    request.state_filters = kl_cli_values(cli, "state");
    const struct kl_listed_txn_array txns = kl_txns_list(cli, &request);
    json_t *rows = json_array();
    KL_EACH(txn, txns) {
        KL_JSON_PUSH(rows, { "transactional_id", kl_json_text(txn->state.transactional_id) },
                     { "state", kl_json_text(txn->state.transaction_state) },
                     { "producer_id", json_integer(txn->state.producer_id) },
                     { "coordinator", json_integer(txn->coordinator_id) });
    }
    kl_output_table(cli, "transactions", rows, 1, "There are no such transactional ids.");
}

static void describe(struct kl_cli *cli)
{
    json_t *rows = json_array();
    KL_EACH(id, cli->operands) {
        const struct kl_describe_transactions_response_transaction *txn =
            kl_txn_read_state(cli, *id);
        if (!txn) {
            continue;
        }
        json_t *partitions = json_array();
        KL_EACH(topic, txn->topics) {
            KL_EACH(index, topic->partitions) {
                json_array_append_new(
                    partitions, kl_json_text(kl_partition_label(cli->arena, topic->topic, *index)));
            }
        }
        KL_JSON_PUSH(rows, { "transactional_id", kl_json_text(*id) },
                     { "state", kl_json_text(txn->transaction_state) },
                     { "producer_id", json_integer(txn->producer_id) },
                     { "epoch", json_integer(txn->producer_epoch) },
                     { "timeout_ms", json_integer(txn->transaction_timeout_ms) },
                     { "started", time_of(cli, txn->transaction_start_time_ms) },
                     { "partitions", partitions });
    }
    kl_output_table(cli, "transactions", rows, 1, NULL);
}

static int64_t min_idle_ms(struct kl_cli *cli)
{
    const char *text = kl_cli_has(cli, "idle") ? kl_cli_value(cli, "idle") : DEFAULT_MIN_IDLE;
    int64_t duration_ms;
    if (!kl_duration_parse(kl_str_from(text), &duration_ms)) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--idle takes a duration such as 90s or 2h, not '%s'", text);
    }
    return duration_ms;
}

/* The timestamp is the producer's own, and may lie in the future. */
static bool is_idle(const struct kl_open_txn *txn, int64_t idle_ms)
{
    return idle_ms == 0 || txn->producer.last_timestamp <= kl_wall_ms() - idle_ms;
}

static struct kl_named_partition_array all_partitions(struct kl_cli *cli)
{
    struct kl_named_partition_array partitions = { 0 };
    const struct kl_metadata_response *metadata = kl_admin_metadata(cli->admin, NULL);
    KL_EACH(topic, metadata->topics) {
        const struct kl_str name = kl_arena_str(cli->arena, topic->name);
        KL_EACH(partition, topic->partitions) {
            *kl_named_partition_push(cli->arena, &partitions) =
                (struct kl_named_partition){ name, partition->partition_index };
        }
    }
    return partitions;
}

static void find_hanging(struct kl_cli *cli)
{
    const int64_t idle_ms = min_idle_ms(cli);
    const struct kl_open_txn_array open =
        kl_open_txns_read(cli, cli->operands.count > 0 ? kl_partitions_select(cli, cli->operands)
                                                       : all_partitions(cli));
    struct kl_open_txn_array idle = { 0 };
    KL_EACH(txn, open) {
        if (is_idle(txn, idle_ms)) {
            *kl_open_txn_push(cli->arena, &idle) = *txn;
        }
    }
    kl_open_txns_classify(cli, idle);
    json_t *rows = json_array();
    KL_EACH(txn, idle) {
        if (txn->is_hanging) {
            KL_JSON_PUSH(rows, { "topic", kl_json_text(txn->partition.topic) },
                         { "partition", json_integer(txn->partition.index) },
                         { "start_offset", json_integer(txn->producer.current_txn_start_offset) },
                         { "producer_id", json_integer(txn->producer.producer_id) },
                         { "epoch", json_integer(txn->producer.producer_epoch) },
                         { "last_write", time_of(cli, txn->producer.last_timestamp) },
                         { "transactional_id", kl_json_text(txn->transactional_id) });
        }
    }
    const bool has_found = json_array_size(rows) > 0;
    kl_output_table(cli, "hanging", rows, 3, "No transaction hangs.");
    if (has_found) {
        kl_output_note(cli, "End each with `klamm txn abort TOPIC:PARTITION --start-offset N`.");
        cli->status = cli->status == KL_EXIT_OK ? KL_EXIT_UNHEALTHY : cli->status;
    }
}

/* Starts a new epoch for the id, which makes the coordinator abort the transaction in all its
 * partitions and fence the producer. */
static void abort_through_coordinator(struct kl_cli *cli, struct kl_str id)
{
    const struct kl_describe_transactions_response_transaction *txn = kl_txn_read_state(cli, id);
    if (!txn) {
        return;
    }
    if (!kl_str_is(txn->transaction_state, "Ongoing")) {
        kl_cli_die(cli, KL_EXIT_FAILED, "%s has no transaction to abort; its state is %.*s",
                   id.data, KL_STR_ARG(txn->transaction_state));
    }
    struct kl_init_producer_id_request request = kl_init_producer_id_request_defaults;
    request.transactional_id = id;
    request.transaction_timeout_ms = txn->transaction_timeout_ms;
    const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
    const struct kl_init_producer_id_response *response;
    do {
        response =
            kl_admin_ask_txn_coordinator(cli->admin, id, &kl_init_producer_id_schema, &request);
    } while (response && response->error_code == KL_WIRE_CONCURRENT_TRANSACTIONS &&
             kl_admin_may_retry(cli->admin, deadline_ms));
    if (response && kl_cli_succeeded(cli, response->error_code, KL_STR_NULL,
                                     "cannot abort the transaction of %s", id.data)) {
        kl_output_done(cli, "fenced", kl_json_text(id),
                       "Fenced the producer of %s, which aborts what it had not committed.",
                       id.data);
    }
}

static void write_abort_marker(struct kl_cli *cli, struct kl_open_txn *txn)
{
    struct kl_write_txn_markers_request_topic topic = {
        .name = txn->partition.topic,
        .partition_indexes = { &txn->partition.index, 1 },
    };
    struct kl_write_txn_markers_request_marker marker = {
        .producer_id = txn->producer.producer_id,
        .producer_epoch = (int16_t)txn->producer.producer_epoch,
        .transaction_result = false,
        .topics = { &topic, 1 },
        .coordinator_epoch = KL_MAX(txn->producer.coordinator_epoch, 0),
    };
    const struct kl_write_txn_markers_request request = { .markers = { &marker, 1 } };
    const struct kl_write_txn_markers_response *response =
        kl_admin_ask(cli->admin, txn->leader_id, &kl_write_txn_markers_schema, &request);
    const struct kl_str label = kl_partition_label(cli->arena, topic.name, txn->partition.index);
    KL_EACH(answer, response->markers) {
        KL_EACH(results, answer->topics) {
            KL_EACH(result, results->partitions) {
                if (kl_cli_succeeded(cli, result->error_code, KL_STR_NULL,
                                     "cannot abort the transaction in %s", label.data)) {
                    kl_output_done(cli, "aborted", kl_json_text(label),
                                   "Aborted the transaction in %s.", label.data);
                }
            }
        }
    }
}

static void abort_in_partition(struct kl_cli *cli)
{
    const int64_t start_offset = kl_cli_number_option(cli, "start-offset", 0, INT64_MAX, -1);
    const int64_t idle_ms = min_idle_ms(cli);
    const struct kl_named_partition_array partitions = kl_partitions_select(cli, cli->operands);
    if (partitions.count != 1) {
        kl_cli_die(cli, KL_EXIT_USAGE, "name one partition, such as orders:3");
    }
    const struct kl_open_txn_array open = kl_open_txns_read(cli, partitions);
    KL_EACH(txn, open) {
        if (txn->producer.current_txn_start_offset != start_offset) {
            continue;
        }
        /* A marker in one partition of a live transaction would break its atomicity. */
        kl_open_txns_classify(cli, (struct kl_open_txn_array){ txn, 1 });
        if (!txn->is_hanging) {
            kl_cli_die(cli, KL_EXIT_FAILED,
                       "that transaction does not hang, and its coordinator will end it. To abort "
                       "it in all its partitions, use --id %.*s",
                       KL_STR_ARG(txn->transactional_id));
        }
        if (!is_idle(txn, idle_ms)) {
            kl_cli_die(cli, KL_EXIT_FAILED,
                       "that transaction was written to recently. If you are sure that it hangs, "
                       "lower --idle.");
        }
        write_abort_marker(cli, txn);
        return;
    }
    kl_cli_die(cli, KL_EXIT_NOT_FOUND, "found no open transaction that starts at offset %" PRId64,
               start_offset);
}

static void abort_txn(struct kl_cli *cli)
{
    kl_cli_exclude(cli, "id", "idle");
    const bool has_partition = cli->operands.count > 0;
    if (has_partition != kl_cli_has(cli, "start-offset") ||
        has_partition == kl_cli_has(cli, "id")) {
        kl_cli_die(cli, KL_EXIT_USAGE, "give either a partition and --start-offset, or --id");
    }
    if (has_partition) {
        abort_in_partition(cli);
    } else {
        abort_through_coordinator(cli, kl_str_from(kl_cli_value(cli, "id")));
    }
}

#define IDLE_OPTION                                                                               \
    {                                                                                             \
        "idle", "DURATION",                                                                       \
            "How long ago the transaction's last write must be. The default is " DEFAULT_MIN_IDLE \
            "."                                                                                   \
    }

const struct kl_command kl_txn_commands[] = {
    {
        .name = "txn list",
        .summary = "Lists the transactional ids.",
        .options = { { "state", "STATE",
                       "Only those in this state, such as Ongoing or PrepareCommit. May be repeated.",
                       .is_repeatable = true } },
        .examples = { "txn list --state Ongoing" },
        .run = list,
    },
    {
        .name = "txn describe",
        .operands = "ID...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Shows the current transaction of each id, with its partitions.",
        .examples = { "txn describe billing-1" },
        .run = describe,
    },
    {
        .name = "txn hanging",
        .operands = "[TOPIC[:0,1]]...",
        .max_operands = KL_ANY_NUMBER,
        .summary = "Finds open transactions that no coordinator will end.",
        .details = "Such a transaction blocks read_committed consumers and compaction. The default "
                   "is every partition. The exit status is 6 if there is one.",
        .options = { IDLE_OPTION },
        .examples = { "txn hanging", "txn hanging orders --idle 1m" },
        .run = find_hanging,
    },
    {
        .name = "txn abort",
        .operands = "[TOPIC:PARTITION]",
        .max_operands = 1,
        .summary = "Aborts a hanging transaction in a partition, or the transaction of an id.",
        .options = {
            { "start-offset", "N", "The hanging transaction's first offset in the partition." },
            IDLE_OPTION,
            { "id", "ID", "Instead, abort this id's transaction everywhere, and fence its producer." },
        },
        .examples = { "txn abort orders:3 --start-offset 1500", "txn abort --id billing-1" },
        .run = abort_txn,
    },
    { 0 },
};
