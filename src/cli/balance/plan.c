/* Gets a plan from the active controller, shows it and starts it. */
#include "balance/plan.h"

#include <inttypes.h>

#include "balance/text.h"
#include "client/admin_client.h"
#include "klamm/metadata/balancer.h"
#include "output.h"

/* Without --all, a longer list of moves would push the brokers' figures off the screen. */
#define MOVES_SHOWN 20

/* Added to the timeout, because the controller waits a while for a broker that is slow to report
 * its sizes, and then plans without them. */
#define PLANNING_MS 30000

void kl_plan_require_support(struct kl_cli *cli)
{
    if (!kl_admin_supports(cli->admin, &kl_plan_moves_schema)) {
        kl_cli_die(
            cli, KL_EXIT_FAILED,
            "this needs Klamm's balancer, and the broker is Apache Kafka or an earlier Klamm. "
            "`klamm cluster reassign` without --throttle works with any broker.");
    }
}

int64_t kl_plan_parse_rate(struct kl_cli *cli, const char *text)
{
    double rate;
    if (!kl_cli_parse_bytes(text, &rate) || rate >= 0x1p63 || (rate > 0 && rate < 1)) {
        kl_cli_die(cli, KL_EXIT_USAGE,
                   "a throttle must be a number of bytes per second, which KiB, MiB or GiB may "
                   "follow, not '%s'",
                   text);
    }
    return (int64_t)rate;
}

struct kl_start_moves_request kl_plan_limits(struct kl_cli *cli)
{
    struct kl_start_moves_request limits = kl_start_moves_request_defaults;
    if (kl_cli_has(cli, "throttle")) {
        limits.throttle_bytes_per_s = kl_plan_parse_rate(cli, kl_cli_value(cli, "throttle"));
    }
    limits.max_moves_per_broker = (int32_t)kl_cli_number_option(cli, "max-moves", 1, 1000, -1);
    return limits;
}

const struct kl_plan_moves_response *kl_plan_request(struct kl_cli *cli,
                                                     struct kl_plan_moves_request request)
{
    kl_plan_require_support(cli);
    for (const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin) + PLANNING_MS;;) {
        const struct kl_plan_moves_response *plan =
            kl_admin_poll(cli->admin, &kl_plan_moves_schema, &request);
        /* A new controller does not know the plans that its predecessor was making. */
        const bool is_lost = request.plan_id != 0 && plan->error_code == KL_WIRE_RESOURCE_NOT_FOUND;
        if (!is_lost &&
            !kl_cli_succeeded(cli, plan->error_code, plan->error_message, "cannot plan")) {
            kl_cli_exit(cli);
        }
        if (!is_lost && plan->is_ready) {
            return plan;
        }
        request.plan_id = is_lost ? 0 : plan->plan_id;
        if (!kl_admin_may_retry(cli->admin, deadline_ms)) {
            kl_cli_die(cli, KL_EXIT_UNREACHABLE,
                       "the controller has not finished the plan. --timeout waits longer.");
        }
    }
}

static const char *state_of(const struct kl_plan_moves_response_broker *broker)
{
    if (!broker->is_live) {
        return "down";
    }
    return broker->mark == KL_MARK_NONE ? "up" : kl_broker_mark_name(broker->mark);
}

static json_t *load_to_json(const struct kl_plan_moves_response_load *load)
{
    return KL_JSON_OBJECT({ "replicas", json_integer(load->replicas) },
                          { "leaders", json_integer(load->leaders) },
                          { "size_bytes", json_integer(load->bytes) },
                          { "write_bytes_per_s", json_integer(load->write_bytes_per_s) },
                          { "read_bytes_per_s", json_integer(load->read_bytes_per_s) });
}

/* A table cell such as "30 -> 24", or "30" if the two are the same. */
static json_t *change_cell(const char *before, const char *after)
{
    return strcmp(before, after) == 0 ? json_string(before)
                                      : json_sprintf("%s -> %s", before, after);
}

static json_t *number_change(struct kl_cli *cli, int64_t before, int64_t after, const char *unit)
{
    return change_cell(kl_arena_format(cli->arena, "%" PRId64 "%s", before, unit).data,
                       kl_arena_format(cli->arena, "%" PRId64 "%s", after, unit).data);
}

static json_t *size_change(struct kl_cli *cli, int64_t before, int64_t after)
{
    return change_cell(kl_text_size(cli, before), kl_text_size(cli, after));
}

static void add_load_cells(struct kl_cli *cli, json_t *row,
                           const struct kl_plan_moves_response_broker *broker, bool shows_traffic)
{
    const struct kl_plan_moves_response_load *before = &broker->before;
    const struct kl_plan_moves_response_load *after = &broker->after;
    const double percent = 100 / (double)KL_MAX(broker->capacity_bytes, 1);
    json_object_set_new(row, "replicas", number_change(cli, before->replicas, after->replicas, ""));
    json_object_set_new(row, "leaders", number_change(cli, before->leaders, after->leaders, ""));
    json_object_set_new(row, "size", size_change(cli, before->bytes, after->bytes));
    json_object_set_new(row, "disk",
                        broker->capacity_bytes > 0
                            ? number_change(cli, (int64_t)(percent * (double)before->bytes),
                                            (int64_t)(percent * (double)after->bytes), "%")
                            : json_null());
    if (shows_traffic) {
        json_object_set_new(row, "writes/s",
                            size_change(cli, before->write_bytes_per_s, after->write_bytes_per_s));
        json_object_set_new(row, "reads/s",
                            size_change(cli, before->read_bytes_per_s, after->read_bytes_per_s));
    }
}

static void show_brokers(struct kl_cli *cli, const struct kl_plan_moves_response *plan)
{
    bool shows_traffic = kl_cli_has(cli, "all");
    KL_EACH(move, plan->moves) {
        shows_traffic |= kl_str_is(move->reason, kl_balance_goal_name(KL_BALANCE_TRAFFIC));
    }
    json_t *rows = json_array();
    KL_EACH(broker, plan->brokers) {
        json_t *row = KL_JSON_OBJECT({ "broker", json_integer(broker->broker_id) },
                                     { "rack", kl_json_text(broker->rack) },
                                     { "state", json_string(state_of(broker)) });
        if (cli->document) {
            json_object_set_new(row, "capacity_bytes", json_integer(broker->capacity_bytes));
            json_object_set_new(row, "before", load_to_json(&broker->before));
            json_object_set_new(row, "after", load_to_json(&broker->after));
        } else {
            add_load_cells(cli, row, broker, shows_traffic);
        }
        json_array_append_new(rows, row);
    }
    kl_output_table(cli, "brokers", rows, 1, NULL);
}

static void show_moves(struct kl_cli *cli, const struct kl_plan_moves_response *plan)
{
    const size_t count = cli->document || kl_cli_has(cli, "all")
                             ? plan->moves.count
                             : KL_MIN(plan->moves.count, MOVES_SHOWN);
    json_t *rows = json_array();
    for (size_t i = 0; i < count; i++) {
        const struct kl_plan_moves_response_move *move = &plan->moves.items[i];
        KL_JSON_PUSH(rows, { "topic", kl_json_text(move->topic) },
                     { "partition", json_integer(move->partition_index) },
                     { "replicas", KL_JSON_IDS(move->old_replicas) },
                     { "new_replicas", KL_JSON_IDS(move->new_replicas) },
                     { "leader", kl_json_integer_or_null(move->old_leader) },
                     { "new_leader", kl_json_integer_or_null(move->new_leader) },
                     { "copy_bytes", json_integer(move->copy_bytes + move->dir_copy_bytes) },
                     { "reason", kl_json_text(move->reason) });
    }
    kl_output_table(cli, "moves", rows, 0, NULL);
    if (count < plan->moves.count) {
        kl_output_note(cli, "These are the first %zu moves. --all lists every one.", count);
    }
}

static bool has_id(struct kl_i32_array ids, int32_t wanted)
{
    KL_EACH(id, ids) {
        if (*id == wanted) {
            return true;
        }
    }
    return false;
}

/* The most bytes that one broker sends or receives, which sets the time that a throttled plan
 * takes. */
static int64_t busiest_broker_bytes(const struct kl_plan_moves_response *plan)
{
    int64_t most = 0;
    KL_EACH(broker, plan->brokers) {
        int64_t sent = 0;
        int64_t received = 0;
        KL_EACH(move, plan->moves) {
            sent += move->old_leader == broker->broker_id ? move->copy_bytes : 0;
            if (has_id(move->new_replicas, broker->broker_id) &&
                !has_id(move->old_replicas, broker->broker_id)) {
                int64_t added = 0;
                KL_EACH(id, move->new_replicas) {
                    added += !has_id(move->old_replicas, *id);
                }
                received += move->copy_bytes / KL_MAX(added, 1);
            }
        }
        most = KL_MAX(most, KL_MAX(sent, received));
    }
    return most;
}

static void show_totals(struct kl_cli *cli, const struct kl_plan_moves_response *plan,
                        int64_t bytes_per_s)
{
    const int64_t estimate_ms =
        bytes_per_s > 0
            ? (int64_t)KL_MIN(1000.0 * (double)busiest_broker_bytes(plan) / (double)bytes_per_s,
                              1e15)
            : -1;
    if (cli->document) {
        kl_output_key_values(
            cli, KL_JSON_OBJECT({ "copy_bytes", json_integer(plan->copy_bytes) },
                                { "dir_copy_bytes", json_integer(plan->dir_copy_bytes) },
                                { "throttle_bytes_per_s", json_integer(bytes_per_s) },
                                { "estimated_ms", kl_json_integer_or_null(estimate_ms) }));
        return;
    }
    if (plan->moves.count == 0) {
        kl_output_note(cli, "The plan has no moves.");
        return;
    }
    struct kl_buf text = { 0 };
    kl_buf_printf(&text, "The plan has %s, and copies %s",
                  kl_text_count(cli, (int64_t)plan->moves.count, "move"),
                  plan->copy_bytes + plan->dir_copy_bytes == 0 ? "nothing" : "");
    if (plan->dir_copy_bytes > 0) {
        kl_buf_printf(&text, "%s between directories%s", kl_text_size(cli, plan->dir_copy_bytes),
                      plan->copy_bytes > 0 ? " and " : "");
    }
    if (plan->copy_bytes > 0) {
        kl_buf_printf(&text, "%s between brokers, %s", kl_text_size(cli, plan->copy_bytes),
                      kl_text_throttle(cli, bytes_per_s));
    }
    if (estimate_ms > 0) {
        kl_buf_printf(&text, ". That takes about %s", kl_text_duration(cli, estimate_ms));
    }
    kl_output_note(cli, "%.*s.", KL_STR_ARG(kl_buf_str(&text)));
    kl_buf_fini(&text);
}

static void show_unmet(struct kl_cli *cli, const struct kl_plan_moves_response *plan)
{
    json_t *rows = json_array();
    KL_EACH(unmet, plan->unmet) {
        KL_JSON_PUSH(rows, { cli->document ? "goal" : "unmet_goal", kl_json_text(unmet->goal) },
                     { "why", kl_json_text(unmet->why) });
    }
    kl_output_table(cli, "unmet", rows, 0, NULL);
}

void kl_plan_show(struct kl_cli *cli, const struct kl_plan_moves_response *plan,
                  const struct kl_start_moves_request *limits)
{
    show_brokers(cli, plan);
    show_moves(cli, plan);
    show_unmet(cli, plan);
    show_totals(cli, plan,
                limits->throttle_bytes_per_s >= 0 ? limits->throttle_bytes_per_s
                                                  : plan->throttle_bytes_per_s);
}

bool kl_plan_meets(const struct kl_plan_moves_response *plan, enum kl_balance_goal goal)
{
    KL_EACH(unmet, plan->unmet) {
        if (kl_str_is(unmet->goal, kl_balance_goal_name(goal))) {
            return false;
        }
    }
    return true;
}

void kl_plan_start(struct kl_cli *cli, int64_t plan_id, struct kl_start_moves_request limits)
{
    limits.plan_id = plan_id;
    const struct kl_start_moves_response *response =
        kl_admin_poll(cli->admin, &kl_start_moves_schema, &limits);
    if (response->error_code == KL_WIRE_RESOURCE_NOT_FOUND) {
        kl_cli_die(cli, KL_EXIT_FAILED,
                   "the plan is already out of date, and nothing was changed. Run the "
                   "command again.");
    }
    if (!kl_cli_succeeded(cli, response->error_code, response->error_message,
                          "cannot start the plan")) {
        kl_cli_exit(cli);
    }
}
