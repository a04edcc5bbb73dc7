/* `klamm config`: reads and changes the configs of topics, brokers, groups and the cluster. */
#include "client/admin_client.h"
#include "klamm/config/dynamic.h"
#include "klamm/protocol/messages/describe_configs.h"
#include "klamm/protocol/messages/incremental_alter_configs.h"
#include "output.h"

/* These values are Kafka's, from the config APIs. */
enum {
    OPERATION_SET,
    OPERATION_DELETE
};
enum {
    SOURCE_DEFAULT = 5
};

enum {
    RESOURCE_BROKER = 4
};

static const char *const sources[] = {
    "unknown", "topic", "broker", "cluster", "file", "default", "logger", "client metrics", "group",
};

static const struct kind {
    const char *option;
    const char *noun;
    int8_t type;
    bool is_broker;
} kinds[] = {
    { "cluster", "the cluster's defaults", RESOURCE_BROKER },
    { "broker", "broker ", RESOURCE_BROKER, .is_broker = true },
    { "topic", "topic ", 2 },
    { "group", "group ", 32 },
    { "loggers", "the loggers of broker ", 8, .is_broker = true },
};

struct resource {
    int8_t type;
    struct kl_str name;
    int32_t broker_id; /* The broker to send the request to. */
    const char *label;
};

static struct resource chosen_resource(struct kl_cli *cli)
{
    struct resource resource = { .broker_id = KL_ANY_BROKER };
    size_t count = 0;
    for (const struct kind *kind = kinds; kind < kinds + KL_COUNT_OF(kinds); kind++) {
        const char *name = kl_cli_value(cli, kind->option);
        if (name) {
            count++;
            resource.type = kind->type;
            resource.name = kl_str_from(name);
            resource.label = kl_arena_format(cli->arena, "%s%s", kind->noun, name).data;
        }
        if (name && kind->is_broker) {
            resource.broker_id = (int32_t)kl_cli_number_option(cli, kind->option, 0, INT32_MAX, 0);
        }
    }
    if (count != 1) {
        kl_cli_die(cli, KL_EXIT_USAGE,
                   "give one of --cluster, --broker, --topic, --group and --loggers");
    }
    return resource;
}

static json_t *row_of(const struct kl_describe_configs_response_config *config)
{
    const size_t source = (size_t)config->config_source;
    return KL_JSON_OBJECT(
        { "key", kl_json_text(config->name) },
        { "source", json_string(sources[source < KL_COUNT_OF(sources) ? source : 0]) },
        { "live", json_boolean(!config->read_only) },
        { "value", kl_json_text(config->is_sensitive ? KL_STR("(hidden)") : config->value) });
}

static void report_missing(struct kl_cli *cli, const struct resource *resource,
                           const struct kl_describe_configs_response_result *result)
{
    KL_EACH(key, cli->operands) {
        bool is_found = false;
        KL_EACH(config, result->configs) {
            is_found |= kl_str_equal(config->name, *key);
        }
        if (!is_found && kl_cli_has(cli, "cluster")) {
            kl_cli_problem(cli, KL_EXIT_NOT_FOUND,
                           "%s is not set for the cluster. --broker ID shows the value in force.",
                           key->data);
        } else if (!is_found) {
            kl_cli_problem(cli, KL_EXIT_NOT_FOUND,
                           "%s is not among the settings of %s. --all lists them.", key->data,
                           resource->label);
        }
    }
}

static void get(struct kl_cli *cli)
{
    const struct resource resource = chosen_resource(cli);
    struct kl_describe_configs_request request = kl_describe_configs_request_defaults;
    struct kl_describe_configs_request_resource *asked =
        kl_describe_configs_request_resource_push(cli->arena, &request.resources);
    asked->resource_type = resource.type;
    asked->resource_name = resource.name;
    asked->configuration_keys = cli->operands;
    asked->configuration_keys.is_null = cli->operands.count == 0;
    const struct kl_describe_configs_response *response =
        kl_admin_ask(cli->admin, resource.broker_id, &kl_describe_configs_schema, &request);
    const bool wants_defaults = cli->operands.count > 0 || kl_cli_has(cli, "all");
    json_t *rows = json_array();
    KL_EACH(result, response->results) {
        if (kl_cli_succeeded(cli, result->error_code, result->error_message, "%s",
                             resource.label)) {
            report_missing(cli, &resource, result);
        }
        KL_EACH(config, result->configs) {
            if (wants_defaults || config->config_source != SOURCE_DEFAULT) {
                json_array_append_new(rows, row_of(config));
            }
        }
    }
    kl_output_table(cli, "settings", rows, 1, "Everything has its default.");
}

/* Brokers store any key, because plug-ins have keys of their own. So a misspelt key is caught
 * here, or it would look like a successful change. */
static void check_broker_key(struct kl_cli *cli, struct kl_str key)
{
    struct kl_error error;
    const enum kl_status status = kl_config_check_key(key, &error);
    if (status == KL_NOT_FOUND && !kl_cli_has(cli, "force")) {
        kl_cli_die(cli, KL_EXIT_USAGE, "%s. Nothing was changed, and --force stores any key",
                   error.message);
    } else if (status == KL_UNSUPPORTED) {
        kl_cli_problem(cli, KL_EXIT_OK, "%s", error.message);
    }
}

static void alter(struct kl_cli *cli, int8_t operation)
{
    const struct resource resource = chosen_resource(cli);
    struct kl_incremental_alter_configs_request request =
        kl_incremental_alter_configs_request_defaults;
    struct kl_incremental_alter_configs_request_resource *asked =
        kl_incremental_alter_configs_request_resource_push(cli->arena, &request.resources);
    asked->resource_type = resource.type;
    asked->resource_name = resource.name;
    KL_EACH(operand, cli->operands) {
        struct kl_incremental_alter_configs_request_config *config =
            kl_incremental_alter_configs_request_config_push(cli->arena, &asked->configs);
        config->name = *operand;
        config->config_operation = operation;
        config->value = KL_STR_NULL;
        if (operation == OPERATION_SET) {
            kl_cli_split_setting(cli, *operand, &config->name, &config->value);
            if (resource.type == RESOURCE_BROKER) {
                check_broker_key(cli, config->name);
            }
        } else if (strchr(operand->data, '=')) {
            kl_cli_die(cli, KL_EXIT_USAGE, "expected a key without a value");
        }
    }
    const struct kl_incremental_alter_configs_response *response = kl_admin_ask(
        cli->admin, resource.broker_id, &kl_incremental_alter_configs_schema, &request);
    KL_EACH(result, response->responses) {
        if (!kl_cli_succeeded(cli, result->error_code, result->error_message, "cannot change %s",
                              resource.label)) {
            continue;
        }
        const bool is_set = operation == OPERATION_SET;
        KL_EACH(config, asked->configs) {
            kl_output_done(cli, is_set ? "set" : "unset", kl_json_text(config->name),
                           "%s %.*s for %s.", is_set ? "Set" : "Unset", KL_STR_ARG(config->name),
                           resource.label);
        }
    }
}

static void set(struct kl_cli *cli)
{
    alter(cli, OPERATION_SET);
}

static void unset(struct kl_cli *cli)
{
    alter(cli, OPERATION_DELETE);
}

/* clang-format off */
#define RESOURCE_OPTIONS                                                    \
    { "cluster", NULL, "The dynamic defaults of all brokers." },               \
    { "broker", "ID", "One broker, whose own value overrides the cluster's default." },     \
    { "topic", "TOPIC", "A topic." },                                       \
    { "group", "GROUP", "A consumer group." },                              \
    { "loggers", "ID", "A broker's log levels, which last until it stops." }
/* clang-format on */

const struct kl_command kl_config_commands[] = {
    {
        .name = "config get",
        .operands = "[KEY]...",
        .max_operands = KL_ANY_NUMBER,
        .summary = "Shows settings, and where each value comes from.",
        .details = "Without a key it shows those that someone has set. LIVE says whether one can "
                   "change without a restart.",
        .options = { RESOURCE_OPTIONS, { "all", NULL, "Include those that have their default." } },
        .examples = { "config get --topic orders", "config get --broker 1 max.connections" },
        .run = get,
    },
    {
        .name = "config set",
        .operands = "key=value...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Changes settings while the cluster runs.",
        .details = "Either all of them change, or none.",
        .options = { RESOURCE_OPTIONS,
                     { "force", NULL, "Store a broker key that neither Klamm nor Kafka has." } },
        .examples = { "config set --cluster max.connections=5000",
                      "config set --topic orders retention.ms=86400000" },
        .run = set,
    },
    {
        .name = "config unset",
        .operands = "KEY...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Takes such changes back.",
        .options = { RESOURCE_OPTIONS },
        .examples = { "config unset --cluster max.connections" },
        .run = unset,
    },
    { 0 },
};
