/* Adds the output of klamm's own read-only commands to a debug bundle. Each runs as a process of
 * its own, so that one that fails or hangs does not stop the others. */
#include "debug/bundle.h"
#include "klamm/base/json.h"

/* Unless --timeout says otherwise. It is short, since every command may wait for a hung broker. */
#define DEFAULT_TIMEOUT_S "5"

static const struct {
    const char *name;
    const char *words;
} parts[] = {
    { "status", "cluster status" },
    { "quorum", "quorum status" },
    { "features", "cluster features" },
    { "reassignments", "cluster progress" },
    { "groups", "group list" },
    { "lag", "group lag" },
    { "transactions", "txn list" },
    { "quotas", "quota list" },
    { "acls", "acl list" },
    { "settings", "config get --cluster" },
    { "top", "top --interval 1 --rows 50" },
};

/* Runs a command with --json, and adds its output. Returns that as a new reference, or NULL. */
static json_t *add_command(struct kl_bundle *bundle, const char *name, const char *words,
                           struct kl_str_array operands)
{
    struct kl_cli *cli = bundle->cli;
    struct kl_str_array argv = kl_bundle_own_command(cli->arena, words);
    static const char *const passed_on[] = { "bootstrap-server", "command-config", "timeout" };
    for (size_t i = 0; i < KL_COUNT_OF(passed_on); i++) {
        if (kl_cli_has(cli, passed_on[i])) {
            *kl_str_push(cli->arena, &argv) = kl_arena_format(cli->arena, "--%s=%s", passed_on[i],
                                                              kl_cli_value(cli, passed_on[i]));
        }
    }
    if (!kl_cli_has(cli, "timeout")) {
        *kl_str_push(cli->arena, &argv) = KL_STR("--timeout=" DEFAULT_TIMEOUT_S);
    }
    *kl_str_push(cli->arena, &argv) = KL_STR("--json");
    *kl_str_push(cli->arena, &argv) = KL_STR("--");
    KL_EACH(operand, operands) {
        *kl_str_push(cli->arena, &argv) = *operand;
    }
    const char *path = kl_arena_format(cli->arena, "cluster/%s.json", name).data;
    struct kl_buf output = { 0 };
    kl_bundle_run(bundle, path, argv, &output);
    json_t *document = json_loadb(kl_buf_str(&output).data, output.size, JSON_ALLOW_NUL, NULL);
    if (output.size > 0) {
        kl_bundle_add(bundle, path, &output);
    }
    kl_buf_fini(&output);
    return document;
}

static void add_partitions(struct kl_bundle *bundle, const json_t *topics)
{
    struct kl_str_array names = { 0 };
    for (size_t i = 0; i < json_array_size(topics); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(topics, i), "topic"));
        if (name) {
            *kl_str_push(bundle->cli->arena, &names) = kl_str_from(name);
        }
    }
    if (names.count > 0) {
        json_decref(add_command(bundle, "partitions", "topic describe", names));
    }
}

static void add_broker_settings(struct kl_bundle *bundle, const json_t *brokers)
{
    struct kl_arena *arena = bundle->cli->arena;
    for (size_t i = 0; i < json_array_size(brokers); i++) {
        const int id =
            (int)json_integer_value(json_object_get(json_array_get(brokers, i), "broker"));
        json_decref(add_command(bundle, kl_arena_format(arena, "settings-of-broker-%d", id).data,
                                kl_arena_format(arena, "config get --all --broker %d", id).data,
                                (struct kl_str_array){ 0 }));
    }
}

bool kl_bundle_add_cluster(struct kl_bundle *bundle)
{
    const struct kl_str_array none = { 0 };
    json_t *topics = add_command(bundle, "topics", "topic list --all", none);
    if (!topics) {
        kl_bundle_note(bundle, "No broker answered, so the rest of cluster/ is left out.");
        return false;
    }
    for (size_t i = 0; i < KL_COUNT_OF(parts); i++) {
        json_decref(add_command(bundle, parts[i].name, parts[i].words, none));
    }
    add_partitions(bundle, json_object_get(topics, "topics"));
    json_t *disks = add_command(bundle, "disks", "cluster disks --replicas", none);
    add_broker_settings(bundle, json_object_get(disks, "brokers"));
    json_decref(disks);
    json_decref(topics);
    return true;
}
