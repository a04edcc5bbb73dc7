/* `klamm` without a command, which runs the broker. */
#include "commands/broker.h"

#include <stdio.h>

#include "help/help.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/config/describe.h"
#include "klamm/metrics/metrics.h"
#include "klamm/server/preflight.h"
#include "klamm/server/server.h"

static const struct {
    const char *name;
    void (*write)(struct kl_buf *out);
} references[] = {
    { "settings", kl_settings_document },
    { "metrics", kl_metrics_document },
    { "man", kl_man_page_write },
    { "bash", kl_completion_write },
};

static void print_reference(struct kl_cli *cli, const char *name)
{
    for (size_t i = 0; i < KL_COUNT_OF(references); i++) {
        if (strcmp(references[i].name, name) == 0) {
            struct kl_buf page = { 0 };
            references[i].write(&page);
            (void)fwrite(page.data, 1, page.size, stdout);
            kl_buf_fini(&page);
            return;
        }
    }
    kl_cli_die(cli, KL_EXIT_USAGE, "there is no reference page for '%s'", name);
}

struct kl_config *kl_cli_inspect_config(struct kl_cli *cli, struct kl_findings *findings)
{
    const struct kl_str_array given = kl_cli_values(cli, "override");
    const char **overrides = KL_ARENA_ARRAY(cli->arena, const char *, given.count);
    for (size_t i = 0; i < given.count; i++) {
        overrides[i] = given.items[i].data;
        if (!strchr(overrides[i], '=')) {
            kl_cli_die(cli, KL_EXIT_USAGE, "key=value must follow --override");
        }
    }
    const char *file = cli->operands.count > 0 ? cli->operands.items[0].data : NULL;
    struct kl_config *config = kl_config_load_with_findings(file, overrides, given.count, findings);
    if (config) {
        kl_preflight_inspect_security(config, findings);
    }
    return config;
}

enum kl_status kl_cli_load_config(struct kl_cli *cli, struct kl_config **config,
                                  struct kl_error *error)
{
    struct kl_findings findings = { 0 };
    struct kl_config *loaded = kl_cli_inspect_config(cli, &findings);
    const enum kl_status status = kl_preflight_report(&findings, error);
    if (status == KL_OK) {
        *config = loaded;
    } else {
        kl_config_release(loaded);
    }
    return status;
}

static void serve(struct kl_cli *cli)
{
    struct kl_error error;
    struct kl_config *config = NULL;
    if (kl_cli_load_config(cli, &config, &error) != KL_OK ||
        kl_server_run(config, &error) != KL_OK) {
        kl_logger_write(KL_LOGGER_SERVER, KL_LEVEL_FATAL, NULL, "%s", error.message);
        cli->status = KL_EXIT_FAILED;
    }
}

static void run(struct kl_cli *cli)
{
    if (kl_cli_has(cli, "version")) {
        puts("klamm " KL_VERSION);
    } else if (kl_cli_has(cli, "reference")) {
        print_reference(cli, kl_cli_value(cli, "reference"));
    } else {
        serve(cli);
    }
}

const struct kl_command kl_broker_commands[] = {
    {
        .name = "",
        .operands = "[FILE]",
        .max_operands = 1,
        .summary = "Runs a Kafka-compatible broker in the foreground, and logs to standard error.",
        .details = "FILE is a Kafka properties file. Without one, a single node serves "
"clients on 127.0.0.1:9092 and HTTP on 127.0.0.1:9404, with its data in "
"./klamm-data. KAFKA_* environment variables override the file, as in "
"Kafka's image. SIGTERM or SIGINT stops the broker cleanly, and SIGHUP "
"rereads its key stores.",
        .options = {
            { "override", "key=value", "Override a setting from the file.", .is_repeatable = true },
            { "reference", "PAGE", "Print a generated page: settings, metrics, man, or the completion for bash." },
            { "version", NULL, "Print the version." },
        },
        .examples = { "server.properties --override node.id=2", "topic create orders --partitions 6" },
        .is_offline = true,
        .run = run,
    },
    { 0 },
};
