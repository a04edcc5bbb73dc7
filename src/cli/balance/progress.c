/* Follows and cancels the plan that the controller is carrying out. */
#include "balance/progress.h"

#include <stdio.h>

#include "balance/text.h"
#include "client/admin_client.h"
#include "klamm/metadata/balancer.h"
#include "output.h"

#define POLL_INTERVAL_MS 1000

typedef struct kl_describe_moves_response plan_status;

static const plan_status *ask(struct kl_cli *cli)
{
    return kl_admin_poll(cli->admin, &kl_describe_moves_schema,
                         &kl_describe_moves_request_defaults);
}

static const plan_status *require_success(struct kl_cli *cli, const plan_status *status)
{
    if (!kl_cli_succeeded(cli, status->error_code, status->error_message,
                          "cannot describe the plan")) {
        kl_cli_exit(cli);
    }
    return status;
}

const plan_status *kl_progress_describe(struct kl_cli *cli)
{
    return require_success(cli, ask(cli));
}

const plan_status *kl_progress_describe_if_supported(struct kl_cli *cli)
{
    if (!kl_admin_supports(cli->admin, &kl_describe_moves_schema)) {
        return NULL;
    }
    const plan_status *status = ask(cli);
    return status->error_code == KL_WIRE_UNSUPPORTED_VERSION ? NULL : require_success(cli, status);
}

bool kl_progress_is_running(const plan_status *status)
{
    return status && status->plan_id != 0 && status->state == KL_PLAN_RUNNING;
}

/* "3 of 12 moves done; copied 1.0 GiB of 4.0 GiB; 2 min left" */
static const char *summary_of(struct kl_cli *cli, const plan_status *status)
{
    const bool knows_time = kl_progress_is_running(status) && status->remaining_ms >= 0;
    return kl_arena_format(cli->arena, "%d of %s done; copied %s of %s%s%s%s", status->done_moves,
                           kl_text_count(cli, status->total_moves, "move"),
                           kl_text_size(cli, status->copied_bytes),
                           kl_text_size(cli, status->total_bytes), knows_time ? "; " : "",
                           knows_time ? kl_text_duration(cli, status->remaining_ms) : "",
                           knows_time ? " left" : "")
        .data;
}

static json_t *plan_to_json(const plan_status *status)
{
    json_t *failures = json_array();
    KL_EACH(failure, status->failures) {
        json_array_append_new(failures, kl_json_text(*failure));
    }
    return KL_JSON_OBJECT({ "kind", json_string(kl_plan_kind_name(status->kind)) },
                          { "state", json_string(kl_plan_state_name(status->state)) },
                          { "automatic", json_boolean(status->is_automatic) },
                          { "broker", kl_json_integer_or_null(status->broker_id) },
                          { "throttle_bytes_per_s", json_integer(status->throttle_bytes_per_s) },
                          { "max_moves", json_integer(status->max_moves_per_broker) },
                          { "total_moves", json_integer(status->total_moves) },
                          { "done_moves", json_integer(status->done_moves) },
                          { "failed_moves", json_integer(status->failed_moves) },
                          { "total_bytes", json_integer(status->total_bytes) },
                          { "copied_bytes", json_integer(status->copied_bytes) },
                          { "remaining_ms", kl_json_integer_or_null(status->remaining_ms) },
                          { "failures", failures });
}

static void show_plan(struct kl_cli *cli, const plan_status *status)
{
    const char *kind = kl_plan_kind_name(status->kind);
    const char *origin = status->is_automatic ? "automatic " : "";
    if (cli->document) {
        json_object_set_new(cli->document, "plan", plan_to_json(status));
    } else if (kl_progress_is_running(status)) {
        kl_output_note(cli, "The %s%s plan is running %s: %s.", origin, kind,
                       kl_text_throttle(cli, status->throttle_bytes_per_s),
                       summary_of(cli, status));
    } else {
        kl_output_note(cli, "The last %s%s plan %s %s: %s.", origin, kind,
                       status->state == KL_PLAN_FAILED ? "has" : "is",
                       kl_plan_state_name(status->state), summary_of(cli, status));
        KL_EACH(failure, status->failures) {
            kl_output_note(cli, "%.*s", KL_STR_ARG(*failure));
        }
    }
}

/* Leaves an empty table out of the JSON too. */
static void show_if_any(struct kl_cli *cli, const char *name, json_t *rows, size_t sort_keys)
{
    if (json_array_size(rows) > 0) {
        kl_output_table(cli, name, rows, sort_keys, NULL);
    } else {
        json_decref(rows);
    }
}

void kl_progress_show(struct kl_cli *cli, const plan_status *status)
{
    if (status->plan_id != 0) {
        show_plan(cli, status);
    }
    json_t *waiting = json_array();
    KL_EACH(move, status->running) {
        if (move->waiting_for.data) {
            KL_JSON_PUSH(waiting, { "topic", kl_json_text(move->topic) },
                         { "partition", json_integer(move->partition_index) },
                         { "waiting_for", kl_json_text(move->waiting_for) });
        }
    }
    show_if_any(cli, "waiting", waiting, 2);
    json_t *marked = json_array();
    KL_EACH(broker, status->marked_brokers) {
        KL_JSON_PUSH(marked, { "broker", json_integer(broker->broker_id) },
                     { "state", json_string(kl_broker_mark_name(broker->mark)) },
                     { "up", json_boolean(broker->is_live) },
                     { "replicas", json_integer(broker->replicas) },
                     { "leaders", json_integer(broker->leaders) });
    }
    show_if_any(cli, "marked_brokers", marked, 1);
    if (status->balancer_status.data) {
        kl_output_key_values(cli,
                             KL_JSON_OBJECT({ "balancer", kl_json_text(status->balancer_status) }));
    }
}

/* Writes a line unless it repeats *last, so that the output suits a log too. */
static void report_change(struct kl_cli *cli, const plan_status *status, struct kl_buf *last)
{
    struct kl_buf line = { 0 };
    kl_buf_printf(&line, "%s", summary_of(cli, status));
    KL_EACH(move, status->running) {
        if (move->waiting_for.data) {
            kl_buf_printf(&line, "; ");
            kl_output_escape(&line, kl_arena_format(cli->arena, "%.*s:%d waits for %.*s",
                                                    KL_STR_ARG(move->topic), move->partition_index,
                                                    KL_STR_ARG(move->waiting_for)));
            break;
        }
    }
    if (!kl_str_equal(kl_buf_str(&line), kl_buf_str(last))) {
        (void)fprintf(stderr, "%.*s\n", KL_STR_ARG(kl_buf_str(&line)));
    }
    kl_buf_fini(last);
    *last = line;
}

const plan_status *kl_progress_wait(struct kl_cli *cli, int64_t plan_id)
{
    struct kl_arena *lasting = cli->arena;
    struct kl_arena scratch = { 0 };
    struct kl_buf last_line = { 0 };
    cli->arena = &scratch;
    (void)fflush(stdout);
    const plan_status *status;
    while ((status = kl_progress_describe(cli))->plan_id == plan_id &&
           kl_progress_is_running(status)) {
        report_change(cli, status, &last_line);
        kl_arena_fini(&scratch);
        kl_admin_pause(cli->admin, POLL_INTERVAL_MS);
    }
    status = kl_message_copy(&kl_describe_moves_schema.response, status, lasting);
    cli->arena = lasting;
    kl_arena_fini(&scratch);
    kl_buf_fini(&last_line);
    if (status->plan_id != plan_id) {
        kl_cli_problem(
            cli, KL_EXIT_FAILED,
            "the plan has ended, and another has started before its result could be read. "
            "Run the command again to see what remains.");
    } else if (status->state == KL_PLAN_CANCELLED) {
        kl_cli_problem(cli, KL_EXIT_FAILED, "the plan was cancelled");
    } else if (status->state != KL_PLAN_DONE) {
        kl_cli_problem(cli, KL_EXIT_FAILED,
                       "%s failed. Run the command again to plan what remains.",
                       kl_text_count(cli, status->failed_moves, "move"));
    }
    return status;
}

void kl_progress_cancel(struct kl_cli *cli, int32_t broker_id)
{
    const struct kl_cancel_moves_request request = { .broker_id = broker_id };
    const struct kl_cancel_moves_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_cancel_moves_schema, &request);
    if (broker_id < 0 && response->error_code == KL_WIRE_NO_REASSIGNMENT_IN_PROGRESS) {
        return; /* The plan has ended in the meantime. */
    }
    if (!kl_cli_succeeded(cli, response->error_code, response->error_message, "cannot cancel")) {
        return;
    }
    if (broker_id < 0) {
        kl_output_done(cli, "cancelled", json_string("plan"),
                       "Cancelled the plan. The moves that have completed stay.");
    } else {
        kl_output_done(cli, "cancelled", json_integer(broker_id),
                       "Broker %d stays in the cluster. `klamm cluster balance` fills it again.",
                       broker_id);
    }
}
