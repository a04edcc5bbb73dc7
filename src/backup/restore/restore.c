/* Runs a restore on one node: finds or makes the plan, reports it, and writes the directories. */
#include "klamm/log/tiered.h"
#include "restore/internal.h"

void kl_restore_report_fini(struct kl_restore_report *report)
{
    KL_VEC_FINI(&report->backup_times_ms);
    KL_VEC_FINI(&report->brokers);
    KL_VEC_FINI(&report->partitions);
    KL_VEC_FINI(&report->notes);
    kl_arena_fini(&report->arena);
}

/* Loads the stored plan. Sets *is_pending unless its cluster has since saved a backup, or has lost
 * the store to another. */
static enum kl_status load_plan(struct kl_restore *restore, struct kl_loaded_archive *plan,
                                bool *is_pending, struct kl_error *error)
{
    const char *owner = NULL;
    KL_TRY(kl_backup_get_owner(restore->folder, &restore->arena, &owner, error));
    const char *key = kl_backup_folder_key(restore->folder, KL_BACKUP_PLAN, &restore->arena);
    const enum kl_status status =
        kl_backup_load(restore->folder, key, &restore->arena, plan, error);
    if (status == KL_CORRUPT) {
        kl_error_prefix(error, "use --start-over, and restore every node again");
    }
    KL_TRY(status);
    *is_pending = owner && kl_str_is(plan->header.cluster_id, owner) &&
                  !kl_str_is(restore->newest.cluster_id, owner);
    return KL_OK;
}

struct reporter {
    const struct kl_image *image;
    struct kl_restore_report *report;
};

static int64_t count_missing(const struct kl_restore_partition *planned)
{
    if (planned->saved_end_offset < 0) {
        return -1;
    }
    const bool is_empty = planned->start_offset == planned->end_offset;
    return KL_MAX(planned->saved_end_offset -
                      (is_empty ? planned->saved_start_offset : planned->end_offset),
                  0);
}

static enum kl_status report_partition(const struct reporter *reporter,
                                       const struct kl_restore_partition *planned,
                                       struct kl_error *error)
{
    const struct kl_topic_image *topic = kl_image_topic_by_id(reporter->image, planned->topic_id);
    if (!topic) {
        return kl_fail(error, KL_CORRUPT, "the plan has a partition of an unknown topic");
    }
    const int64_t open_offset =
        planned->producer_snapshot.size > 0
            ? kl_producer_snapshot_first_open(planned->producer_snapshot, planned->end_offset)
            : INT64_MAX;
    const struct kl_restored_partition partition = {
        .topic = kl_arena_str(&reporter->report->arena, topic->name),
        .partition = planned->partition,
        .is_tiered = planned->is_tiered,
        .start_offset = planned->start_offset,
        .end_offset = planned->end_offset,
        .missing_count = count_missing(planned),
        .open_transaction_offset = open_offset == INT64_MAX ? -1 : open_offset,
    };
    KL_VEC_PUSH(&reporter->report->partitions, partition);
    return KL_OK;
}

static enum kl_status report_message(void *arg, const struct kl_schema *schema, const void *message,
                                     struct kl_error *error)
{
    const struct reporter *reporter = arg;
    if (schema == &kl_restore_note_schema) {
        const struct kl_str text = ((const struct kl_restore_note *)message)->text;
        KL_VEC_PUSH(&reporter->report->notes, kl_arena_str(&reporter->report->arena, text).data);
    }
    return schema == &kl_restore_partition_schema ? report_partition(reporter, message, error)
                                                  : KL_OK;
}

static enum kl_status check_brokers(const struct kl_restore *restore,
                                    const struct kl_restore_report *report, struct kl_error *error)
{
    const struct kl_node_config *node = kl_config_node(restore->config);
    const struct kl_broker_ids planned = { report->brokers.items, report->brokers.count };
    const struct kl_broker_ids wanted = restore->options->brokers;
    KL_EACH(id, planned) {
        if (wanted.count > 0 && !kl_broker_ids_contain(wanted, *id)) {
            return kl_fail(error, KL_INVALID,
                           "the restore that is under way has replicas on broker %d. To change the "
                           "brokers, use --start-over, and restore every node again",
                           *id);
        }
    }
    if (!report->follows_plan && !restore->options->is_dry_run && wanted.count == 0 &&
        node->is_broker && planned.count > 0 && !kl_broker_ids_contain(planned, node->id)) {
        return kl_fail(error, KL_INVALID,
                       "the old cluster had no replicas on broker %d. Give the new brokers the old "
                       "ids, such as %d, or list theirs with --brokers",
                       node->id, planned.items[0]);
    }
    return KL_OK;
}

/* Checks the plan against this node, fills in the report from it, and gives its image, which the
 * caller releases. */
static enum kl_status read_plan(struct kl_restore *restore, const struct kl_loaded_archive *plan,
                                const struct kl_image **image, struct kl_restore_report *report,
                                struct kl_error *error)
{
    /* Only a controller stores the secrets. */
    const struct kl_image_reading reading = {
        .cipher = &restore->cipher,
        .skips_secrets = !kl_config_node(restore->config)->is_controller,
    };
    const enum kl_status status = kl_backup_read_image(plan->bytes, &reading, image, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "cannot read the plan of the restore that is under way");
        return status;
    }
    report->brokers.count = report->partitions.count = report->notes.count = 0;
    struct kl_broker_list brokers = { 0 };
    kl_list_replica_brokers(*image, &brokers);
    KL_EACH(id, brokers.ids) {
        KL_VEC_PUSH(&report->brokers, *id);
    }
    KL_VEC_FINI(&brokers.ids);
    report->cluster_id = kl_arena_str(&report->arena, plan->header.cluster_id).data;
    KL_TRY(
        kl_archive_read(plan->bytes, report_message, &(struct reporter){ *image, report }, error));
    return check_brokers(restore, report, error);
}

/* An earlier cluster's backups are refused, because the cluster that was restored from them has
 * used the leader epochs and producer ids that a second restore would skip ahead to. */
static enum kl_status load_older_metadata(struct kl_restore *restore, struct kl_error *error)
{
    const enum kl_status status = kl_backup_load_metadata(
        restore->folder, &restore->listing, restore->options->as_of_ms, &restore->arena,
        &restore->metadata, &restore->damaged_count, error);
    if (status == KL_NOT_FOUND ||
        (status == KL_OK &&
         !kl_str_equal(restore->metadata.header.cluster_id, restore->newest.cluster_id))) {
        return kl_fail(error, KL_NOT_FOUND,
                       "no backup of cluster %s is kept from that time or before; a dry run "
                       "without --as-of lists the kept ones",
                       restore->newest.cluster_id.data);
    }
    return status;
}

static enum kl_status load_metadata(struct kl_restore *restore, struct kl_error *error)
{
    KL_TRY(kl_backup_list(restore->folder, &restore->arena, &restore->listing, error));
    KL_TRY(kl_backup_load_metadata(restore->folder, &restore->listing, INT64_MAX, &restore->arena,
                                   &restore->metadata, &restore->damaged_count, error));
    restore->newest = restore->metadata.header;
    return restore->options->as_of_ms == INT64_MAX ? KL_OK : load_older_metadata(restore, error);
}

/* Gives the store to the new cluster, and stores the plan. A running cluster deletes nothing once
 * it has lost the store, but may have deleted segments of the plan until then, so the plan is made
 * again. The first one has shown that a restore is possible before that cluster is harmed. */
static enum kl_status take_over(struct kl_restore *restore, struct kl_loaded_archive *plan,
                                const struct kl_image **image, struct kl_restore_report *report,
                                struct kl_error *error)
{
    KL_TRY(kl_backup_set_owner(restore->folder, report->cluster_id, error));
    if (restore->may_be_running) {
        kl_image_release(*image);
        *image = NULL;
        KL_TRY(load_metadata(restore, error));
        KL_TRY(kl_restore_make_plan(restore, report->cluster_id, plan, error));
        KL_TRY(read_plan(restore, plan, image, report, error));
    }
    const char *key = kl_backup_folder_key(restore->folder, KL_BACKUP_PLAN, &restore->arena);
    return kl_objectstore_put(restore->folder.store, key, plan->bytes, error);
}

static enum kl_status find_plan(struct kl_restore *restore, struct kl_loaded_archive *plan,
                                struct kl_restore_report *report, struct kl_error *error)
{
    KL_TRY(load_metadata(restore, error));
    KL_EACH(id, restore->listing.backups) {
        if (id->broker_id == KL_METADATA_BACKUP) {
            KL_VEC_PUSH(&report->backup_times_ms, id->time_ms);
        }
    }
    if (restore->listing.has_plan && !restore->options->starts_over) {
        KL_TRY(load_plan(restore, plan, &report->follows_plan, error));
    }
    if (report->follows_plan && restore->options->as_of_ms != INT64_MAX) {
        return kl_fail(error, KL_INVALID,
                       "the restore that is under way has chosen its backup. Leave --as-of out to "
                       "follow it, or use --start-over, and restore every node again");
    }
    /* The cluster id is new even if the settings name one, so that a node of the old cluster can
     * neither join nor write to the store. */
    const char *cluster_id =
        kl_arena_format(&restore->arena, "%s", kl_uuid_format(kl_uuid_random()).text).data;
    return report->follows_plan ? KL_OK : kl_restore_make_plan(restore, cluster_id, plan, error);
}

static enum kl_status run(struct kl_restore *restore, struct kl_restore_report *report,
                          struct kl_error *error)
{
    const bool writes = !restore->options->is_dry_run;
    KL_TRY(writes ? kl_restore_check_directories(restore, error) : KL_OK);
    struct kl_loaded_archive plan = { 0 };
    KL_TRY(find_plan(restore, &plan, report, error));
    const struct kl_image *image = NULL;
    enum kl_status status = read_plan(restore, &plan, &image, report, error);
    if (status == KL_OK && writes && !report->follows_plan) {
        status = take_over(restore, &plan, &image, report, error);
    }
    if (status == KL_OK && writes) {
        status = kl_restore_write_directories(restore, &plan, image, error);
    }
    kl_image_release(image);
    return status;
}

enum kl_status kl_restore(const struct kl_config *config, const struct kl_restore_options *options,
                          struct kl_restore_report *report, struct kl_error *error)
{
    if (!kl_objectstore_is_configured(config)) {
        return kl_fail(error, KL_INVALID, "the settings name no store; set klamm.tiered.url");
    }
    struct kl_objectstore *store = NULL;
    KL_TRY(kl_objectstore_open(config, &store, error));
    report->store_url = kl_arena_str(&report->arena, kl_str_from(kl_objectstore_url(store))).data;
    struct kl_restore restore = {
        .config = config,
        .options = options,
        .folder = kl_backup_folder_of(config, store),
        .cipher.passphrase = kl_config_text(config, KL_SET_BACKUP_KEY),
    };
    const enum kl_status status = run(&restore, report, error);
    kl_arena_fini(&restore.arena);
    kl_objectstore_close(store);
    return status;
}
