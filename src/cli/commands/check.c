/* `klamm check`: reports whether Klamm can start on a Kafka node's properties file and
 * directories. */
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "commands/broker.h"
#include "klamm/backup/owner.h"
#include "klamm/base/endian.h"
#include "klamm/config/config.h"
#include "klamm/log/inspect.h"
#include "klamm/metadata/admission.h"
#include "klamm/metadata/extensions.h"
#include "klamm/net/security.h"
#include "klamm/objectstore/objectstore.h"
#include "klamm/quorum/inspect.h"
#include "klamm/record/reader.h"
#include "klamm/remote/storage.h"
#include "klamm/server/preflight.h"
#include "output.h"

enum verdict {
    FINE,
    NOTE,
    BLOCKER,
};

struct check {
    struct kl_cli *cli;
    const struct kl_config *config;
    const struct kl_node_config *node;
    const char *cluster_id;       /* From the first directory that has one. */
    const struct kl_image *image; /* NULL if the metadata cannot be read. */
    size_t partition_count;
    size_t blocker_count;
    struct kl_findings settings; /* What the checks that a start also runs have found. */
    size_t reported_count;       /* How many of those have been printed. */
};

/* For each internal topic, the record key types that its coordinator can read, as a bit set. */
static const struct internal_topic {
    const char *name;
    uint32_t known_types;
} internal_topics[] = {
    { "__consumer_offsets", 0xFFFFFFU & ~(1U << 9 | 1U << 18) },
    { "__transaction_state", 1 },
    { "__share_group_state", 3 },
};

static void report(struct check *check, enum verdict verdict, const char *format, ...)
    KL_PRINTF(3, 4);

static void report(struct check *check, enum verdict verdict, const char *format, ...)
{
    static const char *const names[] = { [FINE] = "ok", [NOTE] = "note", [BLOCKER] = "blocker" };
    char text[2 * sizeof(struct kl_error)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    check->blocker_count += verdict == BLOCKER;
    kl_output_done(check->cli, "findings",
                   KL_JSON_OBJECT({ "verdict", json_string(names[verdict]) },
                                  { "text", kl_json_text(kl_str_from(text)) }),
                   "%-8s %s", names[verdict], text);
}

static void report_settings(struct check *check)
{
    for (; check->reported_count < check->settings.list.count; check->reported_count++) {
        const struct kl_finding *finding = &check->settings.list.items[check->reported_count];
        report(check, finding->status == KL_OK ? NOTE : BLOCKER, "%s", finding->error.message);
    }
}

/* A missing directory is created at the start, so then its nearest existing parent must be
 * writable. */
static bool check_writable(struct check *check, const char *path)
{
    char *nearest =
        (char *)kl_arena_format(check->cli->arena, "%s%s", *path == '/' ? "/" : "./", path).data;
    while (access(nearest, F_OK) != 0 && errno == ENOENT && strchr(nearest, '/')) {
        *strrchr(nearest, '/') = '\0';
    }
    if (access(kl_arena_format(check->cli->arena, "%s/.", nearest).data, R_OK | W_OK | X_OK) == 0) {
        return true;
    }
    struct kl_error error;
    kl_fail_errno(&error, errno, "this user cannot write to %s", path);
    report(check, BLOCKER, "%s", error.message);
    return false;
}

struct unknown_records {
    uint32_t known_types;
    size_t unknown_count;
};

static enum kl_status count_unknown(void *arg, struct kl_bytes batch,
                                    const struct kl_batch_header *header, struct kl_error *error)
{
    struct unknown_records *unknown_records = arg;
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch, header, KL_READ_CONTENTS);
    for (struct kl_record record; !header->is_control && kl_batch_reader_next(&reader, &record);) {
        const uint16_t type =
            record.key.size >= 2 ? (uint16_t)kl_load_i16(record.key.data) : UINT16_MAX;
        unknown_records->unknown_count += type >= 32 || !(unknown_records->known_types >> type & 1);
    }
    const enum kl_status status =
        reader.status == KL_OK ? KL_OK : kl_fail(error, reader.status, "%s", reader.fault);
    kl_batch_reader_fini(&reader);
    return status;
}

static void check_internal_topic(struct check *check, const char *path,
                                 const struct kl_inspected_dir *dir,
                                 const struct internal_topic *topic)
{
    struct unknown_records unknown_records = { .known_types = topic->known_types };
    KL_EACH(partition, dir->partitions) {
        struct kl_error error;
        if (kl_str_is(partition->topic, topic->name) &&
            kl_inspect_batches(partition->path, count_unknown, &unknown_records, &error) != KL_OK) {
            report(check, BLOCKER, "cannot read %s: %s", partition->path, error.message);
        }
    }
    if (unknown_records.unknown_count > 0) {
        report(check, NOTE, "%s: records in %s of kinds that Klamm keeps but does not use: %zu",
               path, topic->name, unknown_records.unknown_count);
    }
}

static void check_partitions(struct check *check, const char *path,
                             const struct kl_inspected_dir *dir)
{
    bool is_writable = check_writable(check, path);
    KL_EACH(partition, dir->partitions) {
        is_writable = is_writable && check_writable(check, partition->path);
        if (!partition->has_topic_id) {
            report(check, BLOCKER,
                   "%s has no partition.metadata, and would be set aside as a stray",
                   partition->path);
        }
        if (partition->old_segment_count > 0) {
            report(check, NOTE,
                   "%s: segments in message format 0 or 1, which are served as they are "
                   "and never compacted: %zu",
                   partition->path, partition->old_segment_count);
        }
    }
    if (dir->moving_count > 0) {
        report(check, BLOCKER,
               "%s: Kafka is moving partitions here from another directory. Wait until "
               "that finishes, because Klamm does not resume a move",
               path);
    }
    for (size_t i = 0; i < KL_COUNT_OF(internal_topics); i++) {
        check_internal_topic(check, path, dir, &internal_topics[i]);
    }
}

static void check_dir(struct check *check, const char *path)
{
    struct kl_inspected_dir dir;
    struct kl_error error;
    const enum kl_status status =
        kl_inspect_dir(path, check->node->id, check->cli->arena, &dir, &error);
    if (status != KL_OK && status != KL_NOT_FOUND) {
        report(check, BLOCKER, "%s", error.message);
        return;
    }
    if (!dir.cluster_id) {
        report(check, NOTE, "%s has no meta.properties, and would be taken as a new directory",
               path);
    } else if (check->cluster_id && strcmp(check->cluster_id, dir.cluster_id) != 0) {
        report(check, BLOCKER, "%s belongs to cluster %s, and an earlier directory to cluster %s",
               path, dir.cluster_id, check->cluster_id);
    } else {
        check->cluster_id = dir.cluster_id;
        report(check, FINE, "%s belongs to node %d of cluster %s; partitions: %zu", path,
               check->node->id, dir.cluster_id, dir.partitions.count);
    }
    const char *chosen_id = kl_config_text(check->config, KL_SET_CLUSTER_ID);
    if (dir.cluster_id && chosen_id && *chosen_id && strcmp(chosen_id, dir.cluster_id) != 0) {
        report(check, NOTE, "%s keeps its cluster id, and does not take %s", path, chosen_id);
    }
    check->partition_count += dir.partitions.count;
    check_partitions(check, path, &dir);
}

static void check_dirs(struct check *check)
{
    const struct kl_node_config *node = check->node;
    bool has_seen_metadata_dir = false;
    for (size_t i = 0; node->is_broker && i < node->log_dirs.count; i++) {
        check_dir(check, node->log_dirs.items[i]);
        has_seen_metadata_dir |= strcmp(node->log_dirs.items[i], node->metadata_log_dir) == 0;
    }
    if (!has_seen_metadata_dir) {
        check_dir(check, node->metadata_log_dir);
    }
}

static void check_image(struct check *check, const struct kl_config *config,
                        const struct kl_image *image)
{
    const struct kl_host_port *controller = &check->node->voters.items[0].address;
    struct kl_error error;
    report(check, FINE,
           "metadata.version is %d at offset %" PRId64 " of this node's copy of the metadata",
           image->metadata_version, image->offset);
    if (kl_admission_check_features(image, controller->host, controller->port, &error) != KL_OK) {
        report(check, BLOCKER, "%s", error.message);
    }
    if (kl_admission_check_topics(image, config, &error) != KL_OK) {
        report(check, BLOCKER, "%s", error.message);
    }
    if (kl_image_check_extensions(image, config, &error) != KL_OK) {
        report(check, BLOCKER, "%s", error.message);
    }
    kl_preflight_inspect_dynamic(config, image, &check->settings);
    report_settings(check);
}

static void check_metadata(struct check *check, const struct kl_config *config)
{
    const struct kl_node_config *node = check->node;
    const struct kl_image *image = NULL;
    struct kl_error error;
    if (kl_inspect_metadata_image(node->metadata_log_dir, &image, &error) != KL_OK) {
        report(check, BLOCKER, "%s", error.message);
    } else if (image->metadata_version > 0) {
        check_image(check, config, image);
    } else if (node->is_sole_voter && check->partition_count > 0) {
        report(check, BLOCKER, "log.dirs holds partitions, but %s has no metadata log for them",
               node->metadata_log_dir);
    } else {
        report(check, NOTE,
               "%s holds no metadata, so the cluster's features and topics were not checked",
               node->metadata_log_dir);
    }
    check->image = image;
}

static void check_store(struct check *check)
{
    if (!check->node->is_broker || !kl_objectstore_is_configured(check->config)) {
        return;
    }
    struct kl_objectstore *store = NULL;
    struct kl_error error;
    struct kl_findings findings = { 0 };
    if (kl_findings_record(&findings, kl_objectstore_open(check->config, &store, &error), &error)) {
        struct kl_remote_storage *storage = NULL;
        kl_findings_record(&findings, kl_remote_storage_new(check->config, store, &storage, &error),
                           &error);
        kl_remote_storage_free(storage);
        kl_objectstore_check(store, &findings);
    }
    if (findings.list.count == 0 && check->image) {
        kl_store_owner_predict(check->config, store, check->cluster_id, check->image, &findings);
    }
    if (findings.list.count == 0) {
        report(check, FINE, "the store %s can be written, read and listed",
               kl_objectstore_url(store));
    }
    KL_EACH(finding, findings.list) {
        report(check, finding->status == KL_OK ? NOTE : BLOCKER, "%s", finding->error.message);
    }
    kl_findings_fini(&findings);
    kl_objectstore_close(store);
}

static void run(struct kl_cli *cli)
{
    struct check check = { .cli = cli };
    struct kl_config *config = kl_cli_inspect_config(cli, &check.settings);
    if (config) {
        kl_socket_server_check_addresses(config, &check.settings);
    }
    report_settings(&check);
    if (check.blocker_count == 0) {
        report(&check, FINE, "the settings%s%s are accepted", cli->operands.count > 0 ? " in " : "",
               cli->operands.count > 0 ? cli->operands.items[0].data : "");
    }
    if (config) {
        check.config = config;
        check.node = kl_config_node(config);
        check_dirs(&check);
        check_metadata(&check, config);
        check_store(&check);
        kl_image_release(check.image);
        kl_config_release(config);
    } else {
        report(&check, NOTE,
               "the stores, logins and directories were not checked, because the settings do not "
               "say which this node has");
    }
    kl_findings_fini(&check.settings);
    if (check.blocker_count > 0) {
        kl_cli_problem(cli, KL_EXIT_UNHEALTHY, "this node is not ready for Klamm");
    }
}

const struct kl_command kl_check_commands[] = {
    {
        .name = "check",
        .operands = "[FILE]",
        .max_operands = 1,
        .summary = "Says whether Klamm can take the place of a Kafka node.",
        .details = "FILE is the node's properties file. This reads the settings, the key "
"stores and JAAS files that they name, the directories and the node's "
"copy of the cluster's metadata, so run it with the node's user and "
"environment. It changes no file, and Kafka may be running. With tiered "
"storage, it writes one small object and deletes it. The exit "
"status is 6 if any finding is a blocker.",
        .options = {
            { "override", "key=value", "Override a setting from the file.", .is_repeatable = true },
        },
        .examples = { "check /etc/kafka/server.properties" },
        .is_offline = true,
        .run = run,
    },
    { 0 },
};
