/* `klamm acl`: lists, adds and removes ACLs. */
#include "klamm/security/acl.h"
#include "client/admin_client.h"
#include "klamm/protocol/messages/create_acls.h"
#include "klamm/protocol/messages/delete_acls.h"
#include "klamm/protocol/messages/describe_acls.h"
#include "output.h"

static const struct {
    const char *option;
    enum kl_resource_type type;
} resource_options[] = {
    { "topic", KL_RESOURCE_TOPIC },
    { "group", KL_RESOURCE_GROUP },
    { "transactional-id", KL_RESOURCE_TRANSACTIONAL_ID },
    { "cluster", KL_RESOURCE_CLUSTER },
};

KL_DEFINE_ARRAY(filter, struct kl_acl_filter, NULL)

static int8_t parse_operation(struct kl_cli *cli, struct kl_str name)
{
    const char *known = "";
    for (enum kl_acl_operation operation = KL_ACL_ALL; operation < KL_ACL_OPERATION_COUNT;
         operation++) {
        if (kl_str_is_nocase(name, kl_acl_operation_name(operation))) {
            return (int8_t)operation;
        }
        known = kl_arena_format(cli->arena, "%s %s", known, kl_acl_operation_name(operation)).data;
    }
    kl_cli_die(cli, KL_EXIT_USAGE, "'%.*s' is not one of the operations:%s", KL_STR_ARG(name),
               known);
}

/* A name without a type is a user. A colon marks a type only if it comes before the first '=',
 * since a distinguished name may contain colons. */
static struct kl_str chosen_principal(struct kl_cli *cli)
{
    const char *text = kl_cli_value(cli, "principal");
    return !text || text[strcspn(text, ":=")] == ':' ? kl_str_from(text)
                                                     : kl_arena_format(cli->arena, "User:%s", text);
}

static void add_operations(struct kl_cli *cli, struct kl_acl_filter filter,
                           struct filter_array *filters)
{
    if (kl_cli_has(cli, "allow") == kl_cli_has(cli, "deny")) {
        kl_cli_die(cli, KL_EXIT_USAGE, "give either --allow or --deny");
    }
    filter.permission_type = kl_cli_has(cli, "allow") ? KL_PERMISSION_ALLOW : KL_PERMISSION_DENY;
    struct kl_str rest =
        kl_str_from(kl_cli_value(cli, kl_cli_has(cli, "allow") ? "allow" : "deny"));
    for (struct kl_str name; kl_str_split(&rest, ',', &name);) {
        filter.operation = parse_operation(cli, name);
        *filter_push(cli->arena, filters) = filter;
    }
}

/* A filter for each resource that was named, with any operation and any host. */
static struct filter_array chosen_resources(struct kl_cli *cli, enum kl_acl_pattern pattern)
{
    struct filter_array filters = { 0 };
    for (size_t i = 0; i < KL_COUNT_OF(resource_options); i++) {
        const bool is_cluster = resource_options[i].type == KL_RESOURCE_CLUSTER;
        const struct kl_str_array names = kl_cli_values(cli, resource_options[i].option);
        KL_EACH(name, names) {
            *filter_push(cli->arena, &filters) = (struct kl_acl_filter){
                .resource_type = (int8_t)resource_options[i].type,
                .pattern_type =
                    (int8_t)(is_cluster && pattern == KL_PATTERN_PREFIXED ? KL_PATTERN_LITERAL
                                                                          : pattern),
                .resource_name = is_cluster ? KL_CLUSTER_NAME : *name,
                .principal = chosen_principal(cli),
                .operation = KL_ACL_ANY,
                .permission_type = KL_PERMISSION_ANY,
            };
        }
    }
    return filters;
}

/* The ACLs that the options describe, as filters that match them exactly. */
static struct filter_array chosen_acls(struct kl_cli *cli)
{
    const struct filter_array resources = chosen_resources(
        cli, kl_cli_has(cli, "prefixed") ? KL_PATTERN_PREFIXED : KL_PATTERN_LITERAL);
    if (resources.count == 0) {
        kl_cli_die(cli, KL_EXIT_USAGE, "give --topic, --group, --transactional-id or --cluster");
    }
    struct filter_array acls = { 0 };
    KL_EACH(acl, resources) {
        acl->host =
            kl_str_from(kl_cli_has(cli, "host") ? kl_cli_value(cli, "host") : KL_ACL_WILDCARD);
        add_operations(cli, *acl, &acls);
    }
    return acls;
}

/* A newer broker may know more operations and resources than we do. */
static json_t *row_of(const struct kl_acl_filter *acl)
{
    const uint8_t type = (uint8_t)acl->resource_type;
    const uint8_t operation = (uint8_t)acl->operation;
    return KL_JSON_OBJECT(
        { "principal", kl_json_text(acl->principal) },
        { "resource",
          json_string(kl_resource_type_name(type < KL_RESOURCE_TYPE_COUNT ? type : 0)) },
        { "name", kl_json_text(acl->resource_name) },
        { "pattern",
          json_string(acl->pattern_type == KL_PATTERN_PREFIXED ? "prefixed" : "literal") },
        { "permission",
          json_string(acl->permission_type == KL_PERMISSION_ALLOW ? "allow" : "deny") },
        { "operation",
          json_string(kl_acl_operation_name(operation < KL_ACL_OPERATION_COUNT ? operation : 0)) },
        { "host", kl_json_text(acl->host) });
}

/* Copies an ACL from any of the ACL messages, which each have their own struct for the same
 * seven fields. */
#define ACL_OF(resource, entry)                                                             \
    (struct kl_acl_filter)                                                                  \
    {                                                                                       \
        (resource)->resource_type, (resource)->pattern_type, (resource)->resource_name,     \
            (entry)->principal, (entry)->host, (entry)->operation, (entry)->permission_type \
    }
#define SET_FILTER(to, from)                                \
    do {                                                    \
        (to)->resource_type_filter = (from)->resource_type; \
        (to)->resource_name_filter = (from)->resource_name; \
        (to)->pattern_type_filter = (from)->pattern_type;   \
        (to)->principal_filter = (from)->principal;         \
        (to)->host_filter = (from)->host;                   \
        (to)->operation = (from)->operation;                \
        (to)->permission_type = (from)->permission_type;    \
    } while (0)

static void list(struct kl_cli *cli)
{
    struct filter_array filters = chosen_resources(cli, KL_PATTERN_MATCH);
    if (filters.count > 1) {
        kl_cli_die(cli, KL_EXIT_USAGE, "give one resource at most");
    }
    if (filters.count == 0) {
        filters = filter_array(cli->arena, 1);
        *filters.items = (struct kl_acl_filter){ .resource_type = KL_RESOURCE_ANY,
                                                 .pattern_type = KL_PATTERN_ANY,
                                                 .principal = chosen_principal(cli),
                                                 .operation = KL_ACL_ANY,
                                                 .permission_type = KL_PERMISSION_ANY };
    }
    struct kl_describe_acls_request request = kl_describe_acls_request_defaults;
    SET_FILTER(&request, filters.items);
    const struct kl_describe_acls_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_describe_acls_schema, &request);
    kl_cli_succeeded(cli, response->error_code, response->error_message, "cannot list ACLs");
    json_t *rows = json_array();
    KL_EACH(resource, response->resources) {
        KL_EACH(entry, resource->acls) {
            json_array_append_new(rows, row_of(&ACL_OF(resource, entry)));
        }
    }
    kl_output_table(cli, "acls", rows, 7, "There are no such ACLs.");
}

static void add(struct kl_cli *cli)
{
    const struct filter_array acls = chosen_acls(cli);
    struct kl_create_acls_request request = kl_create_acls_request_defaults;
    KL_EACH(acl, acls) {
        *kl_create_acls_request_creation_push(cli->arena, &request.creations) =
            (struct kl_create_acls_request_creation){
                .resource_type = acl->resource_type,
                .resource_name = acl->resource_name,
                .resource_pattern_type = acl->pattern_type,
                .principal = acl->principal,
                .host = acl->host,
                .operation = acl->operation,
                .permission_type = acl->permission_type,
            };
    }
    const struct kl_create_acls_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_create_acls_schema, &request);
    json_t *rows = json_array();
    for (size_t i = 0; i < KL_MIN(acls.count, response->results.count); i++) {
        const struct kl_create_acls_response_result *result = &response->results.items[i];
        if (kl_cli_succeeded(cli, result->error_code, result->error_message,
                             "cannot add an ACL on %s", acls.items[i].resource_name.data)) {
            json_array_append_new(rows, row_of(&acls.items[i]));
        }
    }
    kl_output_table(cli, "added", rows, 7, NULL);
}

static void remove_acls(struct kl_cli *cli)
{
    const struct filter_array acls = chosen_acls(cli);
    struct kl_delete_acls_request request = kl_delete_acls_request_defaults;
    KL_EACH(acl, acls) {
        struct kl_delete_acls_request_filter *filter =
            kl_delete_acls_request_filter_push(cli->arena, &request.filters);
        SET_FILTER(filter, acl);
    }
    const struct kl_delete_acls_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_delete_acls_schema, &request);
    json_t *rows = json_array();
    for (size_t i = 0; i < KL_MIN(acls.count, response->filter_results.count); i++) {
        const struct kl_delete_acls_response_filter_result *result =
            &response->filter_results.items[i];
        const char *name = acls.items[i].resource_name.data;
        if (kl_cli_succeeded(cli, result->error_code, result->error_message,
                             "cannot remove an ACL on %s", name) &&
            result->matching_acls.count == 0) {
            kl_cli_problem(cli, KL_EXIT_NOT_FOUND,
                           "there is no such ACL for %s on %s. `klamm acl list` shows what exists.",
                           kl_acl_operation_name(acls.items[i].operation), name);
        }
        KL_EACH(match, result->matching_acls) {
            if (kl_cli_succeeded(cli, match->error_code, match->error_message,
                                 "cannot remove an ACL on %s", name)) {
                json_array_append_new(rows, row_of(&ACL_OF(match, match)));
            }
        }
    }
    kl_output_table(cli, "removed", rows, 7, NULL);
}

/* clang-format off */
#define RESOURCE_OPTIONS                                                                   \
    { "topic", "NAME", "A topic; '*' stands for all.", .is_repeatable = true },            \
    { "group", "NAME", "A consumer group.", .is_repeatable = true },                       \
    { "transactional-id", "NAME", "A transactional id.", .is_repeatable = true },          \
    { "cluster", NULL, "The cluster itself." }
#define ACL_OPTIONS                                                                        \
    { "principal", "NAME", "The principal; ann means User:ann.", .is_required = true }, \
    { "allow", "OPERATION,...", "All, Read, Write, Create, Delete, Alter, Describe, DescribeConfigs and so on." }, \
    { "deny", "OPERATION,...", "Operations to deny. A denial overrides an allow." },                    \
    RESOURCE_OPTIONS,                                                                      \
    { "prefixed", NULL, "Cover every name that starts with NAME." },                       \
    { "host", "ADDRESS", "Cover only clients at this address." }
/* clang-format on */

const struct kl_command kl_acl_commands[] = {
    {
        .name = "acl list",
        .summary = "Lists ACLs.",
        .details = "With a resource, it lists every ACL that applies to it, including "
                   "prefixes and wildcards.",
        .options = { { "principal", "NAME", "Only those that name this principal." },
                     RESOURCE_OPTIONS },
        .examples = { "acl list --topic orders" },
        .run = list,
    },
    {
        .name = "acl add",
        .summary = "Allows or denies operations, and lists the new ACLs.",
        .details = "It creates one ACL for each operation on each resource.",
        .options = { ACL_OPTIONS },
        .examples = { "acl add --principal ann --allow read --topic orders --group billing",
                      "acl add --principal shop --allow write,create --topic shop. --prefixed" },
        .run = add,
    },
    {
        .name = "acl remove",
        .summary = "Removes ACLs, and lists them.",
        .details = "It removes exactly the ACLs that `acl add` creates from the same "
                   "options.",
        .options = { ACL_OPTIONS },
        .examples = { "acl remove --principal ann --allow read --topic orders" },
        .run = remove_acls,
    },
    { 0 },
};
