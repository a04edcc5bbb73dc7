/* The commands that have the controller plan moves and carry them out: `klamm cluster balance`,
 * `decommission`, `drain`, `undrain` and `throttle`, and `klamm topic replicate`. */
#include <stdio.h>

#include "balance/plan.h"
#include "balance/progress.h"
#include "balance/text.h"
#include "client/partitions.h"
#include "klamm/metadata/balancer.h"
#include "output.h"

#define UNDRAIN_POLL_INTERVAL_MS 1000

/* One run of a command that plans. */
struct run {
    struct kl_cli *cli;
    struct kl_plan_moves_request request;
    struct kl_start_moves_request limits;
    const struct kl_plan_moves_response *plan;
};

static int32_t broker_operand(struct kl_cli *cli)
{
    return (int32_t)kl_cli_number(cli, "a broker's id", cli->operands.items[0], 0, INT32_MAX);
}

static struct run begin(struct kl_cli *cli, enum kl_plan_kind kind)
{
    if (kl_cli_has(cli, "wait") && !kl_cli_has(cli, "execute")) {
        kl_cli_die(
            cli, KL_EXIT_USAGE,
            "--wait needs --execute. `klamm cluster progress --wait` follows a running plan");
    }
    struct run run = { cli, kl_plan_moves_request_defaults, kl_plan_limits(cli) };
    run.request.kind = (int8_t)kind;

    return run;
}

static void show_plan(struct run *run)
{
    run->plan = kl_plan_request(run->cli, run->request);
    kl_plan_show(run->cli, run->plan, &run->limits);
    if (run->cli->document) {
        json_object_set_new(run->cli->document, "executed", json_false());
    }
}

/* Starts the plan if --execute is given, and returns whether it did. */
static bool execute(struct run *run)
{
    struct kl_cli *cli = run->cli;
    if (!kl_cli_has(cli, "execute")) {
        kl_output_note(cli, "Nothing was changed. Add --execute to carry this out.");
        return false;
    }
    kl_plan_start(cli, run->plan->plan_id, run->limits);
    if (cli->document) {
        json_object_set_new(cli->document, "executed", json_true());
    }
    return true;
}

/* Follows a started plan if --wait is given, and returns whether all of its moves are done. */
static bool follow(struct run *run)
{
    struct kl_cli *cli = run->cli;
    if (run->plan->moves.count == 0) {
        return true;
    }
    if (!kl_cli_has(cli, "wait")) {
        kl_output_note(cli, "Started. `klamm cluster progress` follows the plan, and `klamm "
                            "cluster cancel` stops it.");
        return false;
    }
    const struct kl_describe_moves_response *status = kl_progress_wait(cli, run->plan->plan_id);
    kl_progress_show(cli, status);
    return status->plan_id == run->plan->plan_id && status->state == KL_PLAN_DONE;
}

/* What the broker that the command names would have after the plan. */
static struct kl_plan_moves_response_load load_after(const struct run *run)
{
    KL_EACH(broker, run->plan->brokers) {
        if (broker->broker_id == run->request.broker_id) {
            return broker->after;
        }
    }
    return kl_plan_moves_response_load_defaults;
}

/* For a plan that misses the command's own goal. It fails in any case, but --partial first makes
 * the moves that are possible. */
static void fall_short(struct run *run, const char *shortfall)
{
    const bool is_partial = kl_cli_has(run->cli, "partial");
    if (is_partial && execute(run)) {
        follow(run);
    }
    kl_cli_problem(
        run->cli, KL_EXIT_UNHEALTHY, "%s%s", shortfall,
        is_partial ? "" : ". Nothing was changed; --partial makes the moves that are possible.");
}

static void balance(struct kl_cli *cli)
{
    struct run run = begin(cli, KL_PLAN_BALANCE);
    show_plan(&run);
    if (run.plan->moves.count > 0 && execute(&run)) {
        follow(&run);
    }
}

static void replicate(struct kl_cli *cli)
{
    struct run run = begin(cli, KL_PLAN_REPLICATE);
    run.request.topics = cli->operands;
    run.request.replication_factor =
        (int16_t)kl_cli_number_option(cli, "replicas", 1, INT16_MAX, 0);
    show_plan(&run);
    if (!kl_plan_meets(run.plan, KL_BALANCE_REPLICATE)) {
        fall_short(&run, "some partitions cannot get that replication factor");
    } else if (run.plan->moves.count > 0 && execute(&run)) {
        follow(&run);
    }
}

/* NULL if the broker has no mark, as after it has been unregistered. */
static const struct kl_describe_moves_response_marked_broker *find_mark(struct kl_cli *cli,
                                                                        int32_t id)
{
    const struct kl_describe_moves_response *status = kl_progress_describe(cli);
    KL_EACH(broker, status->marked_brokers) {
        if (broker->broker_id == id) {
            return broker;
        }
    }
    return NULL;
}

/* Says what is left to do. It does not wait for a running broker to stop, so that a script can stop
 * the broker as its next step. */
static void finish_decommission(struct kl_cli *cli, int32_t id)
{
    const struct kl_describe_moves_response_marked_broker *broker = find_mark(cli, id);
    for (const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
         broker && !broker->is_live && broker->replicas == 0 &&
         kl_admin_may_retry(cli->admin, deadline_ms);) {
        broker = find_mark(cli, id);
    }
    if (broker && broker->replicas > 0) {
        kl_cli_problem(cli, KL_EXIT_UNHEALTHY, "broker %d still has %s. Run the command again.", id,
                       kl_text_count(cli, broker->replicas, "replica"));
    } else if (broker) {
        kl_output_note(
            cli, "Broker %d is empty. The controller unregisters it once it has stopped.", id);
    } else {
        kl_output_note(cli, "Broker %d is empty and unregistered.", id);
    }
}

static void decommission(struct kl_cli *cli)
{
    const int32_t id = broker_operand(cli);
    if (kl_cli_has(cli, "cancel")) {
        if (kl_cli_has(cli, "execute")) {
            kl_cli_die(cli, KL_EXIT_USAGE, "--cancel and --execute exclude each other");
        }
        kl_plan_require_support(cli);
        kl_progress_cancel(cli, id);
        return;
    }
    struct run run = begin(cli, KL_PLAN_DECOMMISSION);
    run.request.broker_id = id;
    show_plan(&run);
    if (load_after(&run).replicas > 0) {
        fall_short(&run, "some replicas cannot leave the broker");
    } else if (execute(&run) && follow(&run)) {
        finish_decommission(cli, id);
    }
}

/* Waits until the broker itself knows that it has handed over the plan's partitions. */
static void wait_for_handover(struct run *run)
{
    struct kl_cli *cli = run->cli;
    const int32_t id = run->request.broker_id;
    struct kl_metadata_request request = kl_metadata_request_defaults;
    request.topics.is_null = true;
    for (const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
         run->plan->moves.count > 0;) {
        const struct kl_metadata_response *metadata =
            kl_admin_ask(cli->admin, id, &kl_metadata_schema, &request);
        int64_t still_led = 0;
        KL_EACH(move, run->plan->moves) {
            const struct kl_metadata_response_partition *partition = kl_partitions_find(
                metadata, (struct kl_named_partition){ move->topic, move->partition_index });
            still_led += partition && partition->leader_id == id;
        }
        if (still_led == 0) {
            return;
        }
        if (!kl_admin_may_retry(cli->admin, deadline_ms)) {
            kl_cli_die(cli, KL_EXIT_UNHEALTHY, "broker %d still leads %s", id,
                       kl_text_count(cli, still_led, "partition"));
        }
    }
}

static void drain(struct kl_cli *cli)
{
    struct run run = begin(cli, KL_PLAN_DRAIN);
    const int32_t id = run.request.broker_id = broker_operand(cli);
    show_plan(&run);
    if (execute(&run)) {
        if (kl_cli_has(cli, "wait")) {
            wait_for_handover(&run);
        }
        kl_output_note(cli, "Broker %d is drained until `klamm cluster undrain %d --execute`.", id,
                       id);
    }
    if (load_after(&run).leaders > 0) {
        kl_cli_problem(
            cli, KL_EXIT_UNHEALTHY,
            "broker %d has to keep leading some partitions, which may go offline if it stops", id);
    }
}

static void undrain(struct kl_cli *cli)
{
    struct run run = begin(cli, KL_PLAN_UNDRAIN);
    const int32_t id = run.request.broker_id = broker_operand(cli);
    show_plan(&run);
    if (!execute(&run)) {
        return;
    }
    /* A broker that has just restarted can lead each partition only once it has caught up. */
    struct kl_arena *lasting = cli->arena;
    struct kl_arena scratch = { 0 };
    cli->arena = &scratch;
    bool is_done = kl_plan_meets(run.plan, KL_BALANCE_UNDRAIN);
    if (!is_done && kl_cli_has(cli, "wait")) {
        (void)fflush(stdout);
        (void)fprintf(stderr, "Waiting for broker %d to catch up\n", id);
    }
    while (!is_done && kl_cli_has(cli, "wait")) {
        kl_admin_pause(cli->admin, UNDRAIN_POLL_INTERVAL_MS);
        const struct kl_plan_moves_response *plan = kl_plan_request(cli, run.request);
        if (plan->moves.count > 0) {
            kl_plan_start(cli, plan->plan_id, run.limits);
        }
        is_done = kl_plan_meets(plan, KL_BALANCE_UNDRAIN);
        kl_arena_fini(&scratch);
    }
    cli->arena = lasting;
    kl_output_note(cli, "Broker %d is no longer drained.", id);
}

static void throttle(struct kl_cli *cli)
{
    struct kl_start_moves_request limits = kl_plan_limits(cli);
    limits.throttle_bytes_per_s = kl_plan_parse_rate(cli, cli->operands.items[0].data);

    kl_plan_require_support(cli);
    const struct kl_describe_moves_response *status = kl_progress_describe(cli);
    if (!kl_progress_is_running(status)) {
        kl_cli_die(cli, KL_EXIT_NOT_FOUND,
                   "no plan is running. klamm.balancer.throttle.bytes.per.second sets the rate for "
                   "later plans.");
    }

    kl_plan_start(cli, status->plan_id, limits);
    kl_progress_show(cli, kl_progress_describe(cli));
}

#define PLAN_OPTIONS(wait_help)                                                   \
    { "execute", NULL, "Carry out the plan. Without this, nothing is changed." }, \
        { "wait", NULL, wait_help },                                              \
    {                                                                             \
        "all", NULL, "List every move, and each broker's traffic."                \
    }

#define COPY_OPTIONS                                                             \
    PLAN_OPTIONS("Report progress and the time left until the plan has ended."), \
        KL_THROTTLE_OPTION, KL_MAX_MOVES_OPTION

#define PARTIAL_OPTION                                                               \
    {                                                                                \
        "partial", NULL, "Make the moves that are possible, even if others are not." \
    }

#define GOES_ON                                                                               \
    "The controller carries out the plan, a few moves at a time and throttled, even if this " \
    "command is interrupted."

const struct kl_command kl_balance_commands[] = {
    {
        .name = "cluster balance",
        .summary = "Evens out replicas, leaders, disk use and traffic.",
        .details = "Shows each broker before and after, the moves, and why any goal cannot be "
                   "met. " GOES_ON,
        .options = { COPY_OPTIONS },
        .examples = { "cluster balance", "cluster balance --execute --wait --throttle 100MiB" },
        .run = balance,
    },
    {
        .name = "cluster decommission",
        .operands = "ID",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Empties a broker, and unregisters it once it has stopped.",
        .details = "The broker gets no new partitions. If it is down, its replicas are rebuilt "
                   "from the others. " GOES_ON,
        .options = { COPY_OPTIONS,
                     PARTIAL_OPTION,
                     { "cancel", NULL, "Stop the moves, and keep the broker in the cluster." } },
        .examples = { "cluster decommission 4 --execute --wait",
                      "cluster decommission 4 --cancel" },
        .run = decommission,
    },
    {
        .name = "cluster drain",
        .operands = "ID",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Moves a broker's leaders away for maintenance.",
        .details = "Nothing is copied. The leaders stay away across restarts, until `klamm cluster "
                   "undrain`. "
                   "The exit status is 6 if some partition has no other replica that can lead.",
        .options = { PLAN_OPTIONS("Return once the broker has handed over its partitions.") },
        .examples = { "cluster drain 2 --execute --wait" },
        .run = drain,
    },
    {
        .name = "cluster undrain",
        .operands = "ID",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Gives a drained broker its leaders back.",
        .options = { PLAN_OPTIONS("Return once the broker has caught up and has all of them.") },
        .examples = { "cluster undrain 2 --execute --wait" },
        .run = undrain,
    },
    {
        .name = "cluster throttle",
        .operands = "RATE",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Changes the speed of the running plan.",
        .details = "RATE is the bytes per second that each broker may copy, such as 100MiB, or 0 "
                   "for no limit.",
        .options = { KL_MAX_MOVES_OPTION },
        .examples = { "cluster throttle 200MiB --max-moves 8" },
        .run = throttle,
    },
    { 0 },
};

const struct kl_command kl_replicate_commands[] = {
    {
        .name = "topic replicate",
        .operands = "TOPIC...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Raises or lowers the replication factor of topics.",
        .details = "Internal topics can be changed too. " GOES_ON,
        .options = { { "replicas", "N", "The new replication factor.", .is_required = true },
                     COPY_OPTIONS,
                     PARTIAL_OPTION },
        .examples = { "topic replicate orders __consumer_offsets --replicas 3 --execute --wait" },
        .run = replicate,
    },
    { 0 },
};
