/* `klamm cluster reassign`, `progress` and `cancel`: start, follow and cancel partition
 * reassignments. `progress` and `cancel` also cover the plan that the controller is carrying out.
 */
#include <stdio.h>

#include "balance/plan.h"
#include "balance/progress.h"
#include "client/partitions.h"
#include "klamm/base/map.h"
#include "klamm/metadata/balancer.h"
#include "klamm/protocol/messages/alter_partition_reassignments.h"
#include "klamm/protocol/messages/describe_log_dirs.h"
#include "klamm/protocol/messages/list_partition_reassignments.h"
#include "output.h"

#define POLL_INTERVAL_MS 1000
#define NO_MOVES "No partition is being moved."

typedef struct kl_alter_partition_reassignments_request change_request;

/* A request that is being put together. */
struct moves {
    change_request request;
    struct kl_map topic_indexes; /* For each topic's name, its place in the request, as a size_t. */
    struct kl_map labels;        /* The partitions that have been added. */
};

struct progress {
    size_t count;
    int64_t copied_bytes;
    int64_t total_bytes;
};

/* A null list of replicas cancels the reassignment. */
static void add_move(struct kl_cli *cli, struct moves *moves, struct kl_str topic_name,
                     int32_t index, struct kl_i32_array replicas)
{
    change_request *request = &moves->request;
    const struct kl_str label = kl_partition_label(cli->arena, topic_name, index);
    if (kl_map_put(&moves->labels, kl_str_bytes(label), moves)) {
        kl_cli_die(cli, KL_EXIT_USAGE, "%s is named twice", label.data);
    }
    size_t *at = kl_map_get(&moves->topic_indexes, kl_str_bytes(topic_name));
    if (!at) {
        topic_name = kl_arena_str(cli->arena, topic_name);
        at = KL_ARENA_NEW(cli->arena, size_t);
        *at = request->topics.count;
        kl_alter_partition_reassignments_request_topic_push(cli->arena, &request->topics)->name =
            topic_name;
        kl_map_put(&moves->topic_indexes, kl_str_bytes(topic_name), at);
    }
    struct kl_alter_partition_reassignments_request_topic *topic = &request->topics.items[*at];
    *kl_alter_partition_reassignments_request_partition_push(cli->arena, &topic->partitions) =
        (struct kl_alter_partition_reassignments_request_partition){ index, replicas };
}

static change_request finish_moves(struct moves *moves)
{
    kl_map_fini(&moves->topic_indexes);
    kl_map_fini(&moves->labels);
    return moves->request;
}

static void add_operand(struct kl_cli *cli, struct moves *moves, struct kl_str text)
{
    struct kl_str brokers = text;
    struct kl_str selection;
    if (!kl_str_split(&brokers, '=', &selection) || !brokers.data) {
        kl_cli_die(cli, KL_EXIT_USAGE, "expected TOPIC:PARTITION=BROKER,..., not '%s'", text.data);
    }
    const struct kl_i32_array replicas = kl_cli_ids(cli, "a broker's id", brokers);
    const struct kl_named_partition_array partitions =
        kl_partitions_select(cli, (struct kl_str_array){ .items = &selection, .count = 1 });
    KL_EACH(partition, partitions) {
        add_move(cli, moves, partition->topic, partition->index, replicas);
    }
}

static bool has_replica(struct kl_i32_array replicas, int32_t id)
{
    KL_EACH(replica, replicas) {
        if (*replica == id) {
            return true;
        }
    }
    return false;
}

/* The broker that is not among replicas, from a rack with the fewest of them. Among equals, the
 * brokers take turns. */
static int32_t choose_broker(const struct kl_metadata_response *metadata,
                             struct kl_i32_array replicas, size_t turn)
{
    int32_t best_id = -1;
    size_t best_count = SIZE_MAX;
    for (size_t i = 0; i < metadata->brokers.count; i++) {
        const struct kl_metadata_response_broker *broker =
            &metadata->brokers.items[(turn + i) % metadata->brokers.count];
        size_t in_rack = 0;
        KL_EACH(other, metadata->brokers) {
            in_rack +=
                has_replica(replicas, other->node_id) && kl_str_equal(other->rack, broker->rack);
        }
        if (!has_replica(replicas, broker->node_id) && in_rack < best_count) {
            best_id = broker->node_id;
            best_count = in_rack;
        }
    }
    return best_id;
}

/* Adds replicas to each partition that has fewer than wanted. The lists are rotated in turn, so
 * that the new replicas take their share of the preferred leaders. */
static void add_replicas(struct kl_cli *cli, struct moves *moves, size_t wanted)
{
    const struct kl_metadata_response *metadata = kl_admin_metadata(cli->admin, NULL);
    if (wanted > metadata->brokers.count) {
        kl_cli_die(cli, KL_EXIT_FAILED, "%zu replicas need as many brokers, and %zu are up", wanted,
                   metadata->brokers.count);
    }
    struct kl_str_array names = cli->operands;
    for (size_t i = 0; cli->operands.count == 0 && i < metadata->topics.count; i++) {
        *kl_str_push(cli->arena, &names) = kl_arena_str(cli->arena, metadata->topics.items[i].name);
    }
    const struct kl_named_partition_array partitions = kl_partitions_select(cli, names);
    size_t turn = 0;
    KL_EACH(partition, partitions) {
        const struct kl_metadata_response_partition *current =
            kl_partitions_find(metadata, *partition);
        if (!current || current->replica_nodes.count >= wanted) {
            continue;
        }
        struct kl_i32_array chosen = { 0 };
        KL_EACH(id, current->replica_nodes) {
            *kl_i32_push(cli->arena, &chosen) = *id;
        }
        while (chosen.count < wanted) {
            const int32_t id = choose_broker(metadata, chosen, turn / wanted);
            *kl_i32_push(cli->arena, &chosen) = id;
        }
        struct kl_i32_array rotated = kl_i32_array(cli->arena, wanted);
        for (size_t i = 0; i < wanted; i++) {
            rotated.items[i] = chosen.items[(turn + i) % wanted];
        }
        turn++;
        add_move(cli, moves, partition->topic, partition->index, rotated);
    }
}

static bool is_id(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0 &&
           json_integer_value(value) <= INT32_MAX;
}

/* Returns what is wrong with the entry, or NULL. */
static const char *add_entry(struct kl_cli *cli, struct moves *moves, const json_t *entry)
{
    const char *topic = json_string_value(json_object_get(entry, "topic"));
    const json_t *index = json_object_get(entry, "partition");
    const json_t *brokers = json_object_get(entry, "replicas");
    const json_t *dirs = json_object_get(entry, "log_dirs");
    if (!topic || !is_id(index) || json_array_size(brokers) == 0) {
        return "needs a topic, a partition and replicas";
    }
    struct kl_i32_array replicas = kl_i32_array(cli->arena, json_array_size(brokers));
    for (size_t i = 0; i < replicas.count; i++) {
        const char *dir = json_string_value(json_array_get(dirs, i));
        if (!is_id(json_array_get(brokers, i))) {
            return "has a replica that is not a broker's id";
        }
        if (dir && strcmp(dir, "any") != 0) {
            return "names a log directory, and this command moves replicas between brokers only";
        }
        replicas.items[i] = (int32_t)json_integer_value(json_array_get(brokers, i));
    }
    add_move(cli, moves, kl_str_from(topic), (int32_t)json_integer_value(index), replicas);
    return NULL;
}

static void add_file(struct kl_cli *cli, struct moves *moves, const char *path)
{
    json_error_t error;
    json_t *plan = json_load_file(path, JSON_REJECT_DUPLICATES, &error);
    if (!plan && json_error_code(&error) == json_error_cannot_open_file) {
        kl_cli_die(cli, KL_EXIT_USAGE, "%s", error.text);
    }
    if (!plan) {
        kl_cli_die(cli, KL_EXIT_USAGE, "%s: line %d: %s", path, KL_MAX(error.line, 1), error.text);
    }
    const json_t *entries = json_object_get(plan, "partitions");
    if (json_array_size(entries) == 0) {
        kl_cli_die(cli, KL_EXIT_USAGE, "%s has no list of \"partitions\"", path);
    }
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const char *fault = add_entry(cli, moves, json_array_get(entries, i));
        if (fault) {
            kl_cli_die(cli, KL_EXIT_USAGE, "%s: entry %zu %s", path, i + 1, fault);
        }
    }
    json_decref(plan);
}

static const struct kl_list_partition_reassignments_response *list_moves(struct kl_cli *cli)
{
    struct kl_list_partition_reassignments_request request =
        kl_list_partition_reassignments_request_defaults;
    request.timeout_ms = kl_admin_timeout_ms(cli->admin);
    const struct kl_list_partition_reassignments_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_list_partition_reassignments_schema, &request);
    if (!kl_cli_succeeded(cli, response->error_code, response->error_message,
                          "cannot list the reassignments")) {
        kl_cli_die(cli, KL_EXIT_FAILED, "reassignments that have started will continue");
    }
    return response;
}

static struct kl_bytes replica_key(struct kl_cli *cli, struct kl_str topic, int32_t index,
                                   int32_t broker_id)
{
    return kl_str_bytes(
        kl_arena_format(cli->arena, "%.*s:%d:%d", KL_STR_ARG(topic), index, broker_id));
}

/* Fills sizes with a pointer to the size of each replica of the partitions that move. */
static void measure(struct kl_cli *cli,
                    const struct kl_list_partition_reassignments_response *moves,
                    struct kl_map *sizes)
{
    struct kl_describe_log_dirs_request request = kl_describe_log_dirs_request_defaults;
    KL_EACH(topic, moves->topics) {
        struct kl_describe_log_dirs_request_topic *asked =
            kl_describe_log_dirs_request_topic_push(cli->arena, &request.topics);
        asked->topic = topic->name;
        KL_EACH(move, topic->partitions) {
            *kl_i32_push(cli->arena, &asked->partitions) = move->partition_index;
        }
    }
    const struct kl_metadata_response *metadata =
        kl_admin_metadata(cli->admin, &(struct kl_str_array){ 0 });
    KL_EACH(broker, metadata->brokers) {
        const struct kl_describe_log_dirs_response *response =
            kl_admin_try(cli->admin, broker->node_id, &kl_describe_log_dirs_schema, &request);
        for (size_t i = 0; response && i < response->results.count; i++) {
            KL_EACH(topic, response->results.items[i].topics) {
                KL_EACH(replica, topic->partitions) {
                    kl_map_put(
                        sizes,
                        replica_key(cli, topic->name, replica->partition_index, broker->node_id),
                        &replica->partition_size);
                }
            }
        }
    }
}

static int64_t size_of(struct kl_cli *cli, const struct kl_map *sizes, struct kl_str topic,
                       int32_t index, int32_t broker_id)
{
    const int64_t *size = kl_map_get(sizes, replica_key(cli, topic, index, broker_id));
    return size ? *size : 0;
}

/* Progress is measured against the partition's largest replica, whose size each new replica must
 * reach. */
static void add_progress(struct kl_cli *cli, const struct kl_map *sizes, struct kl_str topic,
                         const struct kl_list_partition_reassignments_response_partition *move,
                         json_t *rows, struct progress *all)
{
    int64_t largest = 0;
    KL_EACH(id, move->replicas) {
        const int64_t size = size_of(cli, sizes, topic, move->partition_index, *id);
        largest = KL_MAX(largest, size);
    }
    int64_t copied = 0;
    KL_EACH(id, move->adding_replicas) {
        copied += size_of(cli, sizes, topic, move->partition_index, *id);
    }
    const int64_t total = largest * (int64_t)move->adding_replicas.count;
    *all =
        (struct progress){ all->count + 1, all->copied_bytes + copied, all->total_bytes + total };
    KL_JSON_PUSH(
        rows, { "topic", kl_json_text(topic) },
        { "partition", json_integer(move->partition_index) },
        { "replicas", KL_JSON_IDS(move->replicas) },
        { "adding", KL_JSON_IDS(move->adding_replicas) },
        { "removing", KL_JSON_IDS(move->removing_replicas) },
        { "copied_bytes", json_integer(copied) }, { "total_bytes", json_integer(total) },
        { "percent", kl_json_integer_or_null(total > 0 ? (int64_t)(100.0 * copied / total) : -1) });
}

static struct progress describe_progress(struct kl_cli *cli, json_t *rows)
{
    const struct kl_list_partition_reassignments_response *moves = list_moves(cli);
    struct kl_map sizes = { 0 };
    struct progress all = { 0 };
    if (moves->topics.count > 0) {
        measure(cli, moves, &sizes);
    }
    KL_EACH(topic, moves->topics) {
        KL_EACH(move, topic->partitions) {
            add_progress(cli, &sizes, topic->name, move, rows, &all);
        }
    }
    kl_map_fini(&sizes);
    return all;
}

/* Progress goes to standard error, a line for each change, so that it suits a log too. */
static void wait_for_moves(struct kl_cli *cli)
{
    struct kl_arena *lasting = cli->arena;
    struct kl_arena scratch = { 0 };
    cli->arena = &scratch;
    (void)fflush(stdout);
    for (struct progress last = { 0 };; kl_admin_pause(cli->admin, POLL_INTERVAL_MS)) {
        json_t *rows = json_array();
        const struct progress now = describe_progress(cli, rows);
        json_decref(rows);
        kl_arena_fini(&scratch);
        if (now.count == 0) {
            break;
        }
        if (now.count != last.count || now.copied_bytes != last.copied_bytes) {
            (void)fprintf(stderr, "Partitions moving: %zu; copied %.1f of %.1f MiB\n", now.count,
                          (double)now.copied_bytes / KL_MIB, (double)now.total_bytes / KL_MIB);
        }
        last = now;
    }
    cli->arena = lasting;
}

static void show_reassignments(struct kl_cli *cli, const char *if_none)
{
    if (kl_cli_has(cli, "wait")) {
        wait_for_moves(cli);
    }
    json_t *rows = json_array();
    describe_progress(cli, rows);
    kl_output_table(cli, "moving", rows, 2, if_none);
}

static void progress(struct kl_cli *cli)
{
    const struct kl_describe_moves_response *status = kl_progress_describe_if_supported(cli);
    if (kl_progress_is_running(status) && kl_cli_has(cli, "wait")) {
        status = kl_progress_wait(cli, status->plan_id);
    }
    if (status) {
        kl_progress_show(cli, status);
    }
    show_reassignments(cli, kl_progress_is_running(status) ? NULL : NO_MOVES);
}

static void submit(struct kl_cli *cli, change_request *request, bool is_cancel)
{
    request->timeout_ms = kl_admin_timeout_ms(cli->admin);
    const struct kl_alter_partition_reassignments_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_alter_partition_reassignments_schema, request);
    if (!kl_cli_succeeded(cli, response->error_code, response->error_message,
                          "cannot change the reassignments")) {
        return;
    }
    KL_EACH(topic, response->responses) {
        KL_EACH(result, topic->partitions) {
            const struct kl_str label =
                kl_partition_label(cli->arena, topic->name, result->partition_index);
            if (kl_cli_succeeded(cli, result->error_code, result->error_message, "cannot %s %s",
                                 is_cancel ? "cancel the move of" : "move", label.data)) {
                kl_output_done(cli, is_cancel ? "cancelled" : "started", kl_json_text(label),
                               "%s the move of %s.", is_cancel ? "Cancelled" : "Started",
                               label.data);
            }
        }
    }
}

/* Has the controller make the moves as a plan, whose limits end with it. */
static void submit_as_plan(struct kl_cli *cli, const change_request *moves,
                           struct kl_start_moves_request limits)
{
    struct kl_plan_moves_request request = kl_plan_moves_request_defaults;
    request.kind = KL_PLAN_REASSIGN;
    KL_EACH(topic, moves->topics) {
        KL_EACH(move, topic->partitions) {
            *kl_plan_moves_request_assignment_push(cli->arena, &request.assignments) =
                (struct kl_plan_moves_request_assignment){ topic->name, move->partition_index,
                                                           move->replicas };
        }
    }
    const struct kl_plan_moves_response *plan = kl_plan_request(cli, request);
    if (plan->moves.count == 0) {
        kl_output_note(cli, "The partitions already have these replicas.");
        return;
    }
    kl_plan_start(cli, plan->plan_id, limits);
    KL_EACH(move, plan->moves) {
        const struct kl_str label =
            kl_partition_label(cli->arena, move->topic, move->partition_index);
        kl_output_done(cli, "started", kl_json_text(label), "Queued the move of %s.", label.data);
    }
    kl_progress_show(cli, kl_cli_has(cli, "wait") ? kl_progress_wait(cli, plan->plan_id)
                                                  : kl_progress_describe(cli));
}

static void reassign(struct kl_cli *cli)
{
    const struct kl_start_moves_request limits = kl_plan_limits(cli);
    struct moves added = { kl_alter_partition_reassignments_request_defaults };
    if (kl_cli_has(cli, "plan")) {
        add_file(cli, &added, kl_cli_value(cli, "plan"));
    }
    KL_EACH(operand, cli->operands) {
        add_operand(cli, &added, *operand);
    }
    change_request request = finish_moves(&added);
    if (request.topics.count == 0) {
        kl_cli_die(cli, KL_EXIT_USAGE, "expected TOPIC:PARTITION=BROKER,... or --plan");
    }
    if (kl_cli_has(cli, "throttle") || kl_cli_has(cli, "max-moves")) {
        submit_as_plan(cli, &request, limits);
        return;
    }
    submit(cli, &request, false);
    if (cli->status == KL_EXIT_OK) {
        show_reassignments(cli, NO_MOVES);
    }
}

static void cancel(struct kl_cli *cli)
{
    const struct kl_named_partition_array partitions = kl_partitions_select(cli, cli->operands);
    const bool cancels_plan =
        cli->operands.count == 0 && kl_progress_is_running(kl_progress_describe_if_supported(cli));
    if (cancels_plan) {
        kl_progress_cancel(cli, -1);
    }
    const struct kl_list_partition_reassignments_response *moves = list_moves(cli);
    struct moves added = { kl_alter_partition_reassignments_request_defaults };
    KL_EACH(topic, moves->topics) {
        KL_EACH(move, topic->partitions) {
            const struct kl_named_partition partition = { topic->name, move->partition_index };
            if (partitions.count == 0 || kl_partitions_index(partitions, partition) >= 0) {
                add_move(cli, &added, topic->name, move->partition_index,
                         (struct kl_i32_array){ .is_null = true });
            }
        }
    }
    change_request request = finish_moves(&added);
    if (request.topics.count > 0) {
        submit(cli, &request, true);
    } else if (!cancels_plan) {
        kl_output_note(cli, "There is no such move to cancel.");
    }
}

#define WAIT_OPTION                                                        \
    {                                                                      \
        "wait", NULL, "Report progress until no partition is being moved." \
    }

static void replicate(struct kl_cli *cli)
{
    struct moves added = { kl_alter_partition_reassignments_request_defaults };
    const int64_t wanted = kl_cli_number_option(cli, "replicas", 1, INT16_MAX, 0);
    add_replicas(cli, &added, (size_t)wanted);
    change_request request = finish_moves(&added);
    if (request.topics.count > 0) {
        submit(cli, &request, false);
    } else {
        kl_output_note(cli, "No partition has fewer replicas.");
    }
    if (cli->status == KL_EXIT_OK) {
        show_reassignments(cli, NO_MOVES);
    }
}

const struct kl_command kl_reassign_commands[] = {
    {
        .name = "cluster replicate",
        .operands = "[TOPIC[:0,1]]...",
        .max_operands = KL_ANY_NUMBER,
        .summary = "Adds replicas to the partitions that have too few.",
        .details =
            "The default is every partition. New replicas go to other racks where possible, and no "
            "replica is removed. The copying starts at once, at full speed, and works under "
            "Kafka's controllers too. `klamm topic replicate` is the gentler way.",
        .options = { { "replicas", "N", "How many replicas each partition needs.",
                       .is_required = true },
                     WAIT_OPTION },
        .examples = { "cluster replicate --replicas 3 --wait" },
        .run = replicate,
    },
    {
        .name = "cluster reassign",
        .operands = "[TOPIC[:0,1]=BROKER,...]...",
        .max_operands = KL_ANY_NUMBER,
        .summary = "Moves partitions to other brokers.",
        .details = "The first broker is the preferred leader. The move goes on if this command is "
                   "interrupted. With --throttle or --max-moves, the controller makes a few moves "
                   "at a time; otherwise they all start at once, at full speed.",
        .options = { { "plan", "FILE", "Moves in the JSON of Kafka's reassignment tool." },
                     WAIT_OPTION,
                     KL_THROTTLE_OPTION,
                     KL_MAX_MOVES_OPTION },
        .examples = { "cluster reassign orders:0=2,3,1 --wait",
                      "cluster reassign --plan plan.json --throttle 50MiB" },
        .run = reassign,
    },
    {
        .name = "cluster progress",
        .summary = "Shows the progress of the running plan and of reassignments.",
        .options = { WAIT_OPTION },
        .examples = { "cluster progress" },
        .run = progress,
    },
    {
        .name = "cluster cancel",
        .operands = "[TOPIC[:0,1]]...",
        .max_operands = KL_ANY_NUMBER,
        .summary = "Cancels the running plan and reassignments.",
        .details = "A partition that is being moved keeps its original replicas. The default is "
                   "every move, and the rest of the plan.",
        .examples = { "cluster cancel orders" },
        .run = cancel,
    },
    { 0 },
};
