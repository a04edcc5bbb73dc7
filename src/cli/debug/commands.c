/* `klamm debug bundle`: writes one file for a bug report. */
#include <unistd.h>

#include "client/position.h"
#include "debug/bundle.h"
#include "klamm/base/clock.h"
#include "output.h"

/* Returns the settings of the node's file, followed by the overrides. */
static struct kl_properties read_settings(struct kl_cli *cli, struct kl_bundle *bundle)
{
    struct kl_properties file = { 0 };
    struct kl_error error;
    const enum kl_status status =
        cli->operands.count > 0
            ? kl_properties_read(cli->operands.items[0].data, cli->arena, &file, &error)
            : KL_OK;
    /* Without the file, its secrets could not be removed from the log. */
    if (status != KL_OK) {
        kl_cli_die(cli, status == KL_NOT_FOUND ? KL_EXIT_NOT_FOUND : KL_EXIT_FAILED, "%s",
                   error.message);
    }
    const struct kl_str_array overrides = kl_cli_values(cli, "override");
    struct kl_property *all =
        KL_ARENA_ARRAY(cli->arena, struct kl_property, file.count + overrides.count);
    size_t count = 0;
    KL_EACH(property, file) {
        all[count++] = *property;
    }
    KL_EACH(override, overrides) {
        struct kl_property *property = &all[count++];
        kl_cli_split_setting(cli, *override, &property->key, &property->value);
        property->key = kl_arena_str(cli->arena, property->key);
    }
    const struct kl_properties settings = { all, count };
    kl_redaction_learn(&bundle->redaction, settings);
    return settings;
}

static void learn_client_secrets(struct kl_cli *cli, struct kl_bundle *bundle)
{
    const char *path = kl_cli_has(cli, "command-config") ? kl_cli_value(cli, "command-config")
                                                         : getenv("KLAMM_COMMAND_CONFIG");
    struct kl_properties client;
    if (path && kl_properties_read(path, cli->arena, &client, NULL) == KL_OK) {
        kl_redaction_learn(&bundle->redaction, client);
    }
    kl_redaction_learn_environment(&bundle->redaction);
}

static void write_bundle(struct kl_cli *cli)
{
    struct kl_bundle bundle = { .cli = cli, .redaction.arena = cli->arena };
    const struct kl_properties settings = read_settings(cli, &bundle);
    learn_client_secrets(cli, &bundle);
    const int64_t now_ms = kl_wall_ms();
    const char *path = kl_cli_value(cli, "output");
    if (!path) {
        path =
            kl_arena_format(cli->arena, "klamm-bundle-%lld.tar.gz", (long long)now_ms / 1000).data;
    }
    struct kl_error error;
    if (kl_tarball_open(&bundle.tarball, path, &error) != KL_OK) {
        kl_cli_die(cli, KL_EXIT_FAILED, "%s", error.message);
    }
    kl_bundle_note(&bundle, "Written by klamm " KL_VERSION " at %s.\n",
                   kl_timestamp_format(cli->arena, now_ms).data);
    const bool has_cluster = kl_bundle_add_cluster(&bundle);
    kl_bundle_add_node(&bundle, settings);
    kl_bundle_add(&bundle, "index.txt", &bundle.index);
    if (kl_tarball_close(&bundle.tarball, &error) != KL_OK) {
        unlink(path);
        kl_cli_die(cli, KL_EXIT_FAILED, "%s", error.message);
    }
    if (!has_cluster) {
        kl_cli_warn("no broker answered, so the bundle describes only this node; its index.txt "
                    "says why");
    }
    kl_output_done(cli, "written", kl_json_text(kl_str_from(path)),
                   "Wrote %zu files to %s. It has no secrets or records, but it does name topics, "
                   "users and hosts.",
                   bundle.part_count, path);
}

const struct kl_command kl_debug_commands[] = {
    {
        .name = "debug bundle",
        .operands = "[FILE]",
        .max_operands = 1,
        .summary = "Writes one file for a bug report, with no secrets and no records.",
        .details = "FILE is the node's properties file. Run this on the node's machine, with its "
                   "user and environment. It collects what it can, even if the node or the whole "
                   "cluster is down.",
        .options = {
            { "output", "FILE", "The .tar.gz file to create. The default is named after the time.", .letter = 'o' },
            { "log", "FILE",
              "A file with the node's log. May be repeated. The default is the journal of the "
              "systemd unit klamm.",
              .is_repeatable = true },
            { "override", "key=value", "Override a setting from the file.", .is_repeatable = true },
        },
        .examples = { "debug bundle /etc/klamm/server.properties" },
        .run = write_bundle,
    },
    { 0 },
};
