/* `klamm store orphans`: lists the segments in the object store that the cluster does not use, and
 * deletes them on request. */
#include "client/admin_client.h"
#include "klamm/backup/owner.h"
#include "klamm/protocol/topic_name.h"
#include "klamm/remote/storage.h"
#include "output.h"
#include "store/orphans.h"

static const char *const kind_names[KL_ORPHAN_KIND_COUNT] = {
    [KL_ORPHAN_DELETED] = "deleted",
    [KL_ORPHAN_UNLISTED] = "unlisted",
    [KL_ORPHAN_MISSING_TOPIC] = "missing-topic",
    [KL_ORPHAN_UNKNOWN_TOPIC] = "unknown-topic",
};

struct cleanup {
    struct kl_cli *cli;
    struct kl_uuid topic_id;           /* From --topic-id, or zero. */
    struct kl_remote_storage *storage; /* NULL without --delete. */
    json_t *rows;
};

static bool is_selected(const struct cleanup *cleanup, const struct kl_orphan *orphan)
{
    return kl_uuid_is_zero(cleanup->topic_id) ||
           kl_uuid_equal(orphan->segment.topic_id, cleanup->topic_id);
}

/* Whether the orphan's objects were deleted. After one failure, no more are tried. */
static bool delete_if_asked(const struct cleanup *cleanup, const struct kl_orphan *orphan)
{
    const bool is_asked = orphan->kind == KL_ORPHAN_DELETED || !kl_uuid_is_zero(cleanup->topic_id);
    if (!cleanup->storage || !is_asked || cleanup->cli->status != KL_EXIT_OK) {
        return false;
    }
    struct kl_error error;
    const enum kl_status status =
        kl_remote_delete_segment(cleanup->storage, &orphan->segment, &error);
    if (status != KL_OK) {
        kl_cli_problem(cleanup->cli, KL_EXIT_FAILED, "%s", error.message);
    }
    return status == KL_OK;
}

/* Deals with the orphans of one kind among those of one topic, and adds a row if there are any. */
static void clean_kind(const struct cleanup *cleanup, const struct kl_orphan *orphans, size_t count,
                       enum kl_orphan_kind kind)
{
    int64_t segment_count = 0;
    int64_t deleted_count = 0;
    int64_t size_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if (orphans[i].kind == kind && is_selected(cleanup, &orphans[i])) {
            segment_count++;
            size_bytes += orphans[i].size_bytes;
            deleted_count += delete_if_asked(cleanup, &orphans[i]);
        }
    }
    if (segment_count > 0) {
        KL_JSON_PUSH(
            cleanup->rows, { "topic", kl_json_text(orphans->segment.topic) },
            { "topic_id", json_string(kl_uuid_format(orphans->segment.topic_id).text) },
            { "kind", json_string(kind_names[kind]) }, { "segments", json_integer(segment_count) },
            { "size_bytes", json_integer(size_bytes) }, { "removed", json_integer(deleted_count) });
    }
}

static void clean(struct cleanup *cleanup, const struct kl_orphans *orphans)
{
    KL_EACH(orphan, orphans->list) {
        if (cleanup->storage && orphans->lacks_records && orphan->kind == KL_ORPHAN_UNLISTED &&
            kl_uuid_equal(orphan->segment.topic_id, cleanup->topic_id)) {
            kl_cli_problem(cleanup->cli, KL_EXIT_FAILED,
                           "nothing is deleted: " KL_REMOTE_METADATA_TOPIC " no longer has all its "
                           "records, so the brokers may still serve these segments");
            break;
        }
    }
    cleanup->rows = json_array();
    const struct kl_orphan *items = orphans->list.items;
    for (size_t first = 0, end = 1; first < orphans->list.count; end++) {
        if (end == orphans->list.count ||
            !kl_uuid_equal(items[end].segment.topic_id, items[first].segment.topic_id)) {
            for (enum kl_orphan_kind kind = 0; kind < KL_ORPHAN_KIND_COUNT; kind++) {
                clean_kind(cleanup, &items[first], end - first, kind);
            }
            first = end;
        }
    }
    kl_output_table(cleanup->cli, "orphans", cleanup->rows, 3, "The store has no such orphans.");
}

/* Opens the store, if it belongs to the cluster that answers. */
static enum kl_status open_store(struct kl_cli *cli, const struct kl_config *config,
                                 struct kl_objectstore **store, struct kl_error *error)
{
    if (!kl_objectstore_is_configured(config)) {
        return kl_fail(error, KL_INVALID, "the settings name no store; set klamm.tiered.url");
    }
    const struct kl_str cluster_id =
        kl_admin_metadata(cli->admin, &(struct kl_str_array){ 0 })->cluster_id;
    KL_TRY(kl_objectstore_open(config, store, error));
    return kl_store_owner_require(config, *store, kl_arena_str(cli->arena, cluster_id).data, error);
}

static void run(struct kl_cli *cli)
{
    struct cleanup cleanup = { .cli = cli };
    const char *topic_id = kl_cli_value(cli, "topic-id");
    if (topic_id && (!kl_uuid_parse(kl_str_from(topic_id), &cleanup.topic_id) ||
                     kl_uuid_is_zero(cleanup.topic_id))) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--topic-id takes an id from the table, not '%s'", topic_id);
    }
    struct kl_config *config = NULL;
    struct kl_objectstore *store = NULL;
    struct kl_error error;
    enum kl_status status = kl_cli_load_config(cli, &config, &error);
    if (status == KL_OK) {
        status = open_store(cli, config, &store, &error);
    }
    if (status == KL_OK && kl_cli_has(cli, "delete")) {
        status = kl_remote_storage_new(config, store, &cleanup.storage, &error);
    }
    if (status == KL_OK) {
        struct kl_orphans orphans = kl_orphans_find(cli, store);
        clean(&cleanup, &orphans);
        KL_VEC_FINI(&orphans.list);
    } else {
        kl_cli_problem(cli, KL_EXIT_FAILED, "%s", error.message);
    }
    kl_remote_storage_free(cleanup.storage);
    kl_objectstore_close(store);
    kl_config_release(config);
}

const struct kl_command kl_store_commands[] = {
    {
        .name = "store orphans",
        .operands = "[FILE]",
        .max_operands = 1,
        .summary = "Lists the segments in the object store that the cluster does not use.",
        .details = "FILE is a broker's properties file, which names the store. The cluster must be "
                   "running. Segments of the kind 'deleted' were uploaded after their deletion, "
                   "and are of no use. The other kinds may be the only copy of their records, or "
                   "belong to another cluster, so they are deleted only with --topic-id.",
        .options = {
            { "delete", NULL, "Delete the kind 'deleted' or, with --topic-id, every kind." },
            { "topic-id", "ID", "Consider only the segments of this topic." },
            { "override", "key=value", "Override a setting from the file.", .is_repeatable = true },
        },
        .examples = {
            "store orphans /etc/klamm/server.properties",
            "store orphans /etc/klamm/server.properties --delete --topic-id S87Qtl9GQHCLLOVj61SSzA",
        },
        .run = run,
    },
    { 0 },
};
