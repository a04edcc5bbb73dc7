/* `klamm restore`: builds a node of a new cluster from the object store. */
#include "klamm/backup/restore.h"

#include <sys/stat.h>

#include "client/position.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metadata/records.h"
#include "output.h"

static int64_t parse_as_of(struct kl_cli *cli)
{
    const char *text = kl_cli_value(cli, "as-of");
    int64_t time_ms = INT64_MAX;
    if (text && !kl_time_parse(text, &time_ms)) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--as-of takes " KL_TIME_FORMS ", not '%s'", text);
    }
    return time_ms;
}

static struct kl_restore_options parse_options(struct kl_cli *cli)
{
    struct kl_restore_options options = {
        .as_of_ms = parse_as_of(cli),
        .is_dry_run = kl_cli_has(cli, "dry-run"),
        .is_forced = kl_cli_has(cli, "force"),
        .starts_over = kl_cli_has(cli, "start-over"),
        .omits_secrets = kl_cli_has(cli, "without-secrets"),
    };
    if (kl_cli_has(cli, "brokers")) {
        options.brokers = kl_broker_ids_of(
            kl_cli_ids(cli, "--brokers", kl_str_from(kl_cli_value(cli, "brokers"))));
    }
    for (size_t i = 0; i < options.brokers.count; i++) {
        if (kl_broker_ids_find(options.brokers, options.brokers.items[i]) != (int32_t)i) {
            kl_cli_die(cli, KL_EXIT_USAGE, "--brokers names %d twice", options.brokers.items[i]);
        }
    }
    return options;
}

static void print_report(struct kl_cli *cli, const struct kl_restore_report *report,
                         bool is_dry_run)
{
    json_t *facts = KL_JSON_OBJECT({ "store", kl_json_text(kl_str_from(report->store_url)) },
                                   { "brokers", KL_JSON_IDS(report->brokers) });
    if (!is_dry_run) {
        json_object_set_new(facts, "new_cluster_id", kl_json_text(kl_str_from(report->cluster_id)));
    }
    kl_output_key_values(cli, facts);

    if (is_dry_run) {
        json_t *backups = json_array();
        KL_EACH(time_ms, report->backup_times_ms) {
            KL_JSON_PUSH(backups,
                         { "backup", kl_json_text(kl_timestamp_format(cli->arena, *time_ms)) });
        }
        kl_output_table(cli, "backups", backups, 1, NULL);
    }

    json_t *rows = json_array();
    KL_EACH(partition, report->partitions) {
        KL_JSON_PUSH(
            rows, { "topic", kl_json_text(partition->topic) },
            { "partition", json_integer(partition->partition) },
            { "tiered", json_boolean(partition->is_tiered) },
            { "start", json_integer(partition->start_offset) },
            { "end", json_integer(partition->end_offset) },
            { "missing", kl_json_integer_or_null(partition->missing_count) },
            { "aborted_from", kl_json_integer_or_null(partition->open_transaction_offset) });
    }
    kl_output_table(cli, "partitions", rows, 2, "The backup has no topics.");
    KL_EACH(note, report->notes) {
        kl_output_done(cli, "notes", kl_json_text(kl_str_from(*note)), "%s", *note);
    }
    if (report->follows_plan) {
        kl_output_note(cli, "This follows the plan that the first node's restore made.");
    }
    kl_output_note(cli, is_dry_run ? "This was a dry run, and nothing was written."
                                   : "This node is restored. Restore any other brokers and "
                                     "controllers, and only then start the nodes.");
}

static enum kl_exit exit_status_of(enum kl_status status)
{
    switch (status) {
    case KL_NOT_FOUND:
        return KL_EXIT_NOT_FOUND;
    case KL_DENIED:
        return KL_EXIT_DENIED;
    default:
        return KL_EXIT_FAILED;
    }
}

static void run(struct kl_cli *cli)
{
    const struct kl_restore_options options = parse_options(cli);
    /* As a node does, because the files hold SCRAM keys and passwords. */
    umask(umask(0) | S_IRWXO);
    struct kl_config *config = NULL;
    struct kl_restore_report report = { 0 };
    struct kl_error error;
    enum kl_status status = kl_cli_load_config(cli, &config, &error);
    if (status == KL_OK) {
        kl_logger_set_level(KL_LOGGER_STORAGE, KL_LEVEL_WARN);
        status = kl_restore(config, &options, &report, &error);
    }
    if (status == KL_OK) {
        print_report(cli, &report, options.is_dry_run);
    } else {
        kl_cli_problem(cli, exit_status_of(status), "%s", error.message);
    }
    kl_restore_report_fini(&report);
    kl_config_release(config);
}

const struct kl_command kl_restore_commands[] = {
    {
        .name = "restore",
        .operands = "[FILE]",
        .max_operands = 1,
        .summary = "Builds a node of a new cluster from the object store.",
        .details = "FILE is the new node's properties file, which names the old cluster's store. "
                   "Run this on each node in turn, with empty directories, and then start the "
                   "nodes. Tiered topics get their records back, at the same offsets. Other topics "
                   "are empty. The table says how many offsets are missing at each partition's "
                   "end, as of the last backup. The store then belongs to the new cluster.",
        .options = {
            { "dry-run", NULL, "Show what would be restored, and write nothing." },
            { "as-of", "TIME", "Take the metadata and the offsets from the last backup up to TIME." },
            { "brokers", "ID,...", "Spread the replicas over these brokers, instead of the old ids." },
            { "force", NULL, "Go on even if the old cluster has just saved a backup." },
            { "without-secrets", NULL, "Go on without the encrypted secrets, if the key is lost." },
            { "start-over", NULL, "Discard a restore that is under way, and begin a new one." },
            { "override", "key=value", "Override a setting from the file.", .is_repeatable = true },
        },
        .examples = {
            "restore /etc/klamm/server.properties --dry-run",
            "restore --override klamm.tiered.url=s3://bucket/prefix --brokers 1",
        },
        .is_offline = true,
        .run = run,
    },
    { 0 },
};
