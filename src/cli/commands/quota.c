/* `klamm quota`: lists, sets and removes the quotas of users, client ids and addresses. */
#include <math.h>

#include "client/admin_client.h"
#include "klamm/protocol/messages/alter_client_quotas.h"
#include "klamm/protocol/messages/describe_client_quotas.h"
#include "output.h"

enum match_type {
    MATCH_NAME,
    MATCH_DEFAULT,
};

/* The parts that a quota's entity may have. */
static const struct entity_type {
    const char *name; /* In the protocol, and as an option. */
    const char *default_option;
    const char *column;
} entity_types[] = {
    { "user", "default-user", "user" },
    { "client-id", "default-client-id", "client_id" },
    { "ip", "default-ip", "ip" },
};

/* Returns a filter for the entity that the options name. */
static struct kl_describe_client_quotas_request chosen_entity(struct kl_cli *cli, bool is_required)
{
    struct kl_describe_client_quotas_request filter = kl_describe_client_quotas_request_defaults;
    for (size_t i = 0; i < KL_COUNT_OF(entity_types); i++) {
        const struct entity_type *type = &entity_types[i];
        const char *name = kl_cli_value(cli, type->name);
        kl_cli_exclude(cli, type->name, type->default_option);
        if (name || kl_cli_has(cli, type->default_option)) {
            *kl_describe_client_quotas_request_component_push(cli->arena, &filter.components) =
                (struct kl_describe_client_quotas_request_component){
                    .entity_type = kl_str_from(type->name),
                    .match_type = name ? MATCH_NAME : MATCH_DEFAULT,
                    .match = kl_str_from(name),
                };
        }
    }
    if (filter.components.count > 1 && (kl_cli_has(cli, "ip") || kl_cli_has(cli, "default-ip"))) {
        kl_cli_die(cli, KL_EXIT_USAGE, "an address's quota cannot also name a user or a client id");
    }
    if (is_required && filter.components.count == 0) {
        kl_cli_die(cli, KL_EXIT_USAGE,
                   "name a --user, a --client-id or an --ip, or the default of one");
    }
    filter.strict = is_required;
    return filter;
}

static struct kl_describe_client_quotas_response_entry_array
describe(struct kl_cli *cli, const struct kl_describe_client_quotas_request *filter)
{
    const struct kl_describe_client_quotas_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_describe_client_quotas_schema, filter);
    if (!kl_cli_succeeded(cli, response->error_code, response->error_message,
                          "cannot read the quotas")) {
        kl_cli_exit(cli);
    }
    return response->entries;
}

/* In JSON, a default is true, so that it cannot be mistaken for a name. */
static json_t *part_of(const struct kl_cli *cli,
                       const struct kl_describe_client_quotas_response_entry *entry,
                       const struct entity_type *type)
{
    KL_EACH(part, entry->entity) {
        if (kl_str_is(part->entity_type, type->name) && part->entity_name.data) {
            return kl_json_text(part->entity_name);
        }
        if (kl_str_is(part->entity_type, type->name)) {
            return cli->document ? json_true() : json_string("(default)");
        }
    }
    return json_null();
}

static json_t *number_of(double value)
{
    const bool is_whole = fabs(value) < 0x1p63 && (double)(int64_t)value == value;
    return is_whole ? json_integer((int64_t)value) : json_real(value);
}

static void list(struct kl_cli *cli)
{
    const struct kl_describe_client_quotas_request filter = chosen_entity(cli, false);
    const struct kl_describe_client_quotas_response_entry_array entries = describe(cli, &filter);
    json_t *rows = json_array();
    KL_EACH(entry, entries) {
        KL_EACH(value, entry->values) {
            json_t *row = json_object();
            for (size_t i = 0; i < KL_COUNT_OF(entity_types); i++) {
                json_object_set_new(row, entity_types[i].column,
                                    part_of(cli, entry, &entity_types[i]));
            }
            json_object_set_new(row, "quota", kl_json_text(value->key));
            json_object_set_new(row, "value", number_of(value->value));
            json_array_append_new(rows, row);
        }
    }
    kl_output_table(cli, "quotas", rows, KL_COUNT_OF(entity_types) + 1, "There are no quotas.");
}

static double parse_value(struct kl_cli *cli, struct kl_str key, const char *text)
{
    const bool is_bytes = kl_str_ends_with(key, KL_STR("_byte_rate"));
    double value;
    if (kl_cli_parse_bytes(text, &value) && value > 0 &&
        (is_bytes || !kl_str_ends_with(kl_str_from(text), KL_STR("iB")))) {
        return value;
    }
    kl_cli_die(cli, KL_EXIT_USAGE, "%.*s must be a number above zero%s, not '%s'", KL_STR_ARG(key),
               is_bytes ? ", which KiB, MiB or GiB may follow" : "", text);
}

static bool shows(struct kl_describe_client_quotas_response_entry_array entries,
                  const struct kl_alter_client_quotas_request_op *op)
{
    KL_EACH(entry, entries) {
        KL_EACH(value, entry->values) {
            if (kl_str_equal(value->key, op->key)) {
                return !op->remove && value->value == op->value;
            }
        }
    }
    return op->remove;
}

/* Waits until a broker shows the change, which the controller confirms earlier. A user who may
 * change quotas but not read them does not wait. */
static void await_change(struct kl_cli *cli, const struct kl_describe_client_quotas_request *filter,
                         struct kl_alter_client_quotas_request_op_array ops)
{
    const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
    bool is_pending;
    do {
        const struct kl_describe_client_quotas_response *seen =
            kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_describe_client_quotas_schema, filter);
        is_pending = false;
        KL_EACH(op, ops) {
            is_pending |= seen->error_code == KL_WIRE_NONE && !shows(seen->entries, op);
        }
    } while (is_pending && kl_admin_may_retry(cli->admin, deadline_ms));
}

static void alter(struct kl_cli *cli, const struct kl_describe_client_quotas_request *filter,
                  struct kl_alter_client_quotas_request_op_array ops)
{
    struct kl_alter_client_quotas_request request = kl_alter_client_quotas_request_defaults;
    struct kl_alter_client_quotas_request_entry *entry =
        kl_alter_client_quotas_request_entry_push(cli->arena, &request.entries);
    entry->ops = ops;
    struct kl_str whom = KL_STR("");
    KL_EACH(component, filter->components) {
        *kl_alter_client_quotas_request_entity_push(cli->arena, &entry->entity) =
            (struct kl_alter_client_quotas_request_entity){ .entity_type = component->entity_type,
                                                            .entity_name = component->match };
        const bool is_default = !component->match.data;
        whom = kl_arena_format(cli->arena, "%s%s%s%s%s%.*s", whom.data, whom.size ? " with " : "",
                               is_default ? "the default " : "", component->entity_type.data,
                               is_default ? "" : " ", KL_STR_ARG(component->match));
    }
    const struct kl_alter_client_quotas_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_alter_client_quotas_schema, &request);
    KL_EACH(result, response->entries) {
        if (!kl_cli_succeeded(cli, result->error_code, result->error_message,
                              "cannot change the quotas of %s", whom.data)) {
            return;
        }
    }
    await_change(cli, filter, ops);
    KL_EACH(op, ops) {
        kl_output_done(cli, op->remove ? "removed" : "set", kl_json_text(op->key),
                       "%s %.*s for %s.", op->remove ? "Removed" : "Set", KL_STR_ARG(op->key),
                       whom.data);
    }
}

static void set(struct kl_cli *cli)
{
    const struct kl_describe_client_quotas_request filter = chosen_entity(cli, true);
    /* A quota belongs to the name alone, so one for "User:ann" would limit nobody. */
    if (kl_str_starts_with(kl_str_from(kl_cli_value(cli, "user")), KL_STR("User:"))) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--user takes the name without \"User:\"");
    }
    struct kl_alter_client_quotas_request_op_array ops = { 0 };
    KL_EACH(operand, cli->operands) {
        struct kl_alter_client_quotas_request_op *op =
            kl_alter_client_quotas_request_op_push(cli->arena, &ops);
        struct kl_str value;
        kl_cli_split_setting(cli, *operand, &op->key, &value);
        op->value = parse_value(cli, op->key, value.data);
    }
    alter(cli, &filter, ops);
}

static void unset(struct kl_cli *cli)
{
    const struct kl_describe_client_quotas_request filter = chosen_entity(cli, true);
    const struct kl_describe_client_quotas_response_entry_array entries = describe(cli, &filter);
    struct kl_str_array keys = cli->operands;
    for (size_t i = 0; cli->operands.count == 0 && i < entries.count; i++) {
        KL_EACH(value, entries.items[i].values) {
            *kl_str_push(cli->arena, &keys) = value->key;
        }
    }
    if (keys.count == 0) {
        kl_cli_die(cli, KL_EXIT_NOT_FOUND,
                   "no quota is set for exactly that. `klamm quota list` shows what exists.");
    }
    struct kl_alter_client_quotas_request_op_array ops = { 0 };
    KL_EACH(key, keys) {
        const struct kl_alter_client_quotas_request_op removal = { .key = *key, .remove = true };
        if (shows(entries, &removal)) {
            kl_cli_die(cli, KL_EXIT_NOT_FOUND,
                       "%.*s is not set for exactly that. `klamm quota list` shows what exists.",
                       KL_STR_ARG(*key));
        }
        *kl_alter_client_quotas_request_op_push(cli->arena, &ops) = removal;
    }
    alter(cli, &filter, ops);
}

#define ENTITY_OPTIONS                                                                      \
    {                                                                                       \
        { "user", "NAME", "A user." },                                                      \
            { "default-user", NULL, "Each user that has no quota of its own." },            \
            { "client-id", "ID", "A client id. With a user, only that user's use of it." }, \
            { "default-client-id", NULL, "Each client id that has no quota of its own." },  \
            { "ip", "ADDRESS", "An IP address." },                                          \
            { "default-ip", NULL, "Each address that has no quota of its own." },           \
    }

const struct kl_command kl_quota_commands[] = {
    {
        .name = "quota list",
        .summary = "Lists the quotas.",
        .details = "The options narrow the list. With --json, a default is shown as true.",
        .options = ENTITY_OPTIONS,
        .examples = { "quota list", "quota list --user ann" },
        .run = list,
    },
    {
        .name = "quota set",
        .operands = "QUOTA=VALUE...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Limits a user, a client id or an address.",
        .details = "Users and client ids take producer_byte_rate, consumer_byte_rate, "
                   "request_percentage and controller_mutation_rate. Addresses take "
                   "connection_creation_rate. A rate is per second, on each broker. KiB, MiB or "
                   "GiB may follow a byte rate.",
        .options = ENTITY_OPTIONS,
        .examples = { "quota set --user ann producer_byte_rate=1MiB consumer_byte_rate=2MiB",
                      "quota set --default-ip connection_creation_rate=20" },
        .run = set,
    },
    {
        .name = "quota unset",
        .operands = "[QUOTA]...",
        .max_operands = KL_ANY_NUMBER,
        .summary = "Removes the named quotas of a user, a client id or an address, or all of them.",
        .options = ENTITY_OPTIONS,
        .examples = { "quota unset --user ann producer_byte_rate", "quota unset --default-ip" },
        .run = unset,
    },
    { 0 },
};
