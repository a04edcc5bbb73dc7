/* `klamm top`: shows who loads the cluster now, and who is throttled. */
#include <stdio.h>
#include <unistd.h>

#include "client/admin_client.h"
#include "output.h"
#include "top/rates.h"

#define DEFAULT_INTERVAL_S 2
#define DEFAULT_ROWS 5

enum sort_order {
    BY_BYTES,
    BY_REQUESTS,
    BY_THROTTLE_TIME,
};

static const struct view {
    const char *option; /* The value of --by. */
    const char *name;   /* In JSON. */
    enum kl_rate_table table;
    bool is_only_throttled;
    bool is_default;
} views[] = {
    { "user", "users", KL_RATES_BY_USER, .is_default = true },
    { "client-id", "client_ids", KL_RATES_BY_CLIENT_ID, .is_default = true },
    { "address", "addresses", KL_RATES_BY_ADDRESS, .is_default = true },
    { "topic", "topics", KL_RATES_BY_TOPIC, .is_default = true },
    { "client", "clients", KL_RATES_BY_CLIENT },
    { "throttled", "throttled", KL_RATES_BY_CLIENT, .is_only_throttled = true, .is_default = true },
};

struct top {
    struct kl_cli *cli;
    int32_t broker_id; /* -1 for all. */
    size_t max_rows;
    enum sort_order order;
    bool is_shown[KL_COUNT_OF(views)];
    bool is_following;
};

/* The brokers' responses at one time. */
struct reading {
    struct kl_arena arena;
    KL_VEC(struct kl_describe_usage_response *) responses;
    KL_VEC(int32_t) silent_brokers;
};

static void free_reading(struct reading *reading)
{
    KL_VEC_FINI(&reading->responses);
    KL_VEC_FINI(&reading->silent_brokers);
    kl_arena_fini(&reading->arena);
}

static void read_broker(const struct top *top, int32_t broker_id, struct reading *reading)
{
    struct kl_cli *cli = top->cli;
    const struct kl_describe_usage_request *request = &kl_describe_usage_request_defaults;
    struct kl_describe_usage_response *response =
        kl_admin_attempt(cli->admin, broker_id, &kl_describe_usage_schema, request, 0).body;
    if (!response) {
        KL_VEC_PUSH(&reading->silent_brokers, broker_id);
        return;
    }
    if (!kl_cli_succeeded(cli, response->error_code, KL_STR_NULL, "cannot read the usage")) {
        kl_cli_exit(cli);
    }
    KL_VEC_PUSH(&reading->responses, response);
}

static void take_reading(const struct top *top, struct reading *reading)
{
    struct kl_cli *cli = top->cli;
    struct kl_arena *const lasting = cli->arena;
    cli->arena = &reading->arena;
    const struct kl_metadata_response *metadata =
        kl_admin_attempt_metadata(cli->admin, &(struct kl_str_array){ 0 });
    if (top->broker_id >= 0) {
        read_broker(top, top->broker_id, reading);
    }
    for (size_t i = 0; metadata && top->broker_id < 0 && i < metadata->brokers.count; i++) {
        read_broker(top, metadata->brokers.items[i].node_id, reading);
    }
    cli->arena = lasting;
}

static double sort_value(const struct kl_rate_row *row, enum sort_order order)
{
    if (order == BY_BYTES) {
        return row->bytes_in + row->bytes_out;
    }
    return order == BY_REQUESTS ? row->count : row->throttle_ms;
}

static int compare_rows(const void *left, const void *right, void *order)
{
    const double a = sort_value(*(struct kl_rate_row *const *)left, *(enum sort_order *)order);
    const double b = sort_value(*(struct kl_rate_row *const *)right, *(enum sort_order *)order);
    return (a < b) - (a > b);
}

/* Rounds to one decimal place. */
static json_t *rate_json(double rate)
{
    return json_real((double)(int64_t)(rate * 10 + 0.5) / 10);
}

static json_t *row_json(const struct kl_rate_row *row, bool is_throttled)
{
    const struct {
        const char *key;
        struct kl_str name;
    } names[] = { { "user", row->user },
                  { "client_id", row->client_id },
                  { "address", row->address },
                  { "topic", row->topic } };
    json_t *object = json_object();
    for (size_t i = 0; i < KL_COUNT_OF(names); i++) {
        if (names[i].name.data) {
            json_object_set_new(object, names[i].key, kl_json_text(names[i].name));
        }
    }
    json_object_set_new(object, "in_bytes", json_integer((int64_t)row->bytes_in));
    json_object_set_new(object, "out_bytes", json_integer((int64_t)row->bytes_out));
    json_object_set_new(object, row->topic.data ? "records_in" : "requests", rate_json(row->count));
    if (is_throttled) {
        json_object_set_new(object, "throttle_ms", rate_json(row->throttle_ms));
        json_object_set_new(object, "quota", kl_json_text(row->throttled_by));
    }
    return object;
}

static void print_view(const struct top *top, const struct view *view, const struct kl_rates *rates)
{
    const struct kl_map *table = &rates->tables[view->table];
    struct kl_rate_row **sorted = KL_ARENA_ARRAY(rates->arena, struct kl_rate_row *, table->count);
    size_t count = 0;
    KL_MAP_EACH(struct kl_rate_row, row, table) {
        if (!view->is_only_throttled || row->throttle_ms > 0) {
            sorted[count++] = row;
        }
    }
    enum sort_order order = view->is_only_throttled ? BY_THROTTLE_TIME : top->order;
    qsort_r((void *)sorted, count, sizeof(*sorted), compare_rows, &order);
    json_t *rows = json_array();
    for (size_t i = 0; i < count && i < top->max_rows; i++) {
        json_array_append_new(rows, row_json(sorted[i], view->is_only_throttled));
    }
    kl_output_table(top->cli, view->name, rows, 0,
                    view->is_only_throttled ? "No client was throttled." : NULL);
}

static void print_totals(struct kl_cli *cli, const struct kl_rates *rates, size_t broker_count)
{
    const struct kl_rate_row *found =
        kl_map_next(&rates->tables[KL_RATES_OF_EVERYONE], &(size_t){ 0 });
    const struct kl_rate_row everyone = found ? *found : (struct kl_rate_row){ 0 };
    json_t *facts = KL_JSON_OBJECT({ "brokers", kl_json_count(broker_count) });
    json_object_update_new(facts, row_json(&everyone, false));
    kl_output_note(cli, "Every rate is per second.");
    kl_output_key_values(cli, facts);
}

static void print_rates(const struct top *top, const struct reading *before,
                        const struct reading *after)
{
    struct kl_cli *cli = top->cli;
    struct kl_arena *const lasting = cli->arena;
    struct kl_arena arena = { 0 };
    struct kl_rates rates = { .arena = cli->arena = &arena };
    size_t broker_count = 0;
    KL_EACH(late, after->responses) {
        KL_EACH(early, before->responses) {
            if (kl_uuid_equal((*early)->run_id, (*late)->run_id)) {
                kl_rates_add(&rates, *early, *late);
                broker_count++;
            }
        }
    }
    print_totals(cli, &rates, broker_count);
    for (size_t i = 0; i < KL_COUNT_OF(views); i++) {
        if (top->is_shown[i]) {
            print_view(top, &views[i], &rates);
        }
    }
    KL_EACH(broker_id, after->silent_brokers) {
        kl_cli_problem(cli, KL_EXIT_UNREACHABLE,
                       "broker %d is left out: it did not answer, or has no usage counters",
                       *broker_id);
    }
    if (broker_count == 0 || broker_count < after->responses.count) {
        kl_cli_problem(cli, KL_EXIT_UNREACHABLE, "some brokers did not answer twice in a row");
    }
    kl_rates_fini(&rates);
    kl_arena_fini(&arena);
    cli->arena = lasting;
}

static void read_options(struct kl_cli *cli, struct top *top)
{
    top->broker_id = (int32_t)kl_cli_number_option(cli, "broker", 0, INT32_MAX, -1);
    top->max_rows = (size_t)kl_cli_number_option(cli, "rows", 1, INT32_MAX, DEFAULT_ROWS);
    top->is_following = kl_cli_has(cli, "follow");
    kl_cli_exclude(cli, "follow", "json");
    const char *order = kl_cli_has(cli, "sort") ? kl_cli_value(cli, "sort") : "bytes";
    if (strcmp(order, "bytes") != 0 && strcmp(order, "requests") != 0) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--sort takes bytes or requests, not '%s'", order);
    }
    top->order = strcmp(order, "bytes") == 0 ? BY_BYTES : BY_REQUESTS;
    const struct kl_str_array chosen = kl_cli_values(cli, "by");
    for (size_t i = 0; i < KL_COUNT_OF(views); i++) {
        top->is_shown[i] = chosen.count == 0 && views[i].is_default;
    }
    KL_EACH(name, chosen) {
        size_t i = 0;
        while (i < KL_COUNT_OF(views) && !kl_str_is(*name, views[i].option)) {
            i++;
        }
        if (i == KL_COUNT_OF(views)) {
            kl_cli_die(cli, KL_EXIT_USAGE, "there is no table by '%s'", name->data);
        }
        top->is_shown[i] = true;
    }
}

static void run(struct kl_cli *cli)
{
    struct top top = { .cli = cli };
    read_options(cli, &top);
    const int64_t interval_ms =
        1000 * kl_cli_number_option(cli, "interval", 1, 3600, DEFAULT_INTERVAL_S);
    if (!kl_admin_supports(cli->admin, &kl_describe_usage_schema)) {
        kl_cli_die(cli, KL_EXIT_FAILED,
                   "this broker has no usage counters: it runs Apache Kafka, or an older Klamm");
    }
    struct reading readings[2] = { 0 };
    take_reading(&top, &readings[0]);
    for (size_t round = 1; round == 1 || (top.is_following && fflush(stdout) == 0); round++) {
        struct reading *latest = &readings[round % 2];
        kl_admin_pause(cli->admin, interval_ms);
        free_reading(latest);
        take_reading(&top, latest);
        if (top.is_following && isatty(STDOUT_FILENO)) {
            (void)fputs("\x1b[H\x1b[2J", stdout); /* Clears the screen. */
            cli->has_printed = false;
        }
        print_rates(&top, &readings[(round - 1) % 2], latest);
    }
    free_reading(&readings[0]);
    free_reading(&readings[1]);
}

const struct kl_command kl_top_commands[] = {
    {
        .name = "top",
        .summary = "Shows who loads the cluster now, and who is throttled.",
        .details = "It measures for an interval, and prints rates per second. IN is what the "
                   "brokers receive, and OUT what they send. Replication is not counted. It needs "
                   "the Describe permission on the cluster, and brokers that run Klamm.",
        .options = {
            { "by", "WHAT",
              "Show only this table: user, client-id, address, client for those three together, "
              "topic, or throttled. May be repeated.",
              .is_repeatable = true },
            { "sort", "ORDER", "bytes, the default, or requests." },
            { "rows", "N", "The most rows in a table. The default is 5.", .letter = 'n' },
            { "interval", "SECONDS", "How long to measure. The default is 2." },
            { "broker", "ID", "Only this broker." },
            { "follow", NULL, "Repeat until interrupted.", .letter = 'f' },
        },
        .examples = { "top --follow", "top --by client --sort requests --rows 20" },
        .run = run,
    },
    { 0 },
};
