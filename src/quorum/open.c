/* Opens and frees the quorum. Opening fails if the log directories are in a state in which it would
 * be unsafe to start. */
#include "handover/quorum_state.h"
#include "internal.h"
#include "klamm/base/file.h"
#include "klamm/config/config.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/admission.h"

static enum kl_status refuse_orphaned_partitions(struct kl_quorum *quorum, struct kl_error *error)
{
    return kl_fail(error, KL_INVALID,
                   "log.dirs holds partitions, but %s has no metadata log for them. If that is a "
                   "disk that is not mounted, mount it; if this node is a broker of a larger "
                   "cluster, set process.roles=broker and name its controllers",
                   kl_log_manager_metadata_dir(quorum->options.log_manager).path);
}

/* Whether __cluster_metadata-0 exists and, unless name is empty, has an entry of that name. */
static bool log_directory_has(const struct kl_quorum *quorum, const char *name)
{
    char *path = kl_format("%s/" KL_METADATA_LOG_NAME "/%s",
                           kl_log_manager_metadata_dir(quorum->options.log_manager).path, name);
    struct kl_path_info info;
    const bool exists = kl_path_stat(path, &info, NULL) != KL_NOT_FOUND;
    free(path);
    return exists;
}

/* Whether a node with that image is the only voter. A node that was stopped while it copied the log
 * may have copied no further than a record from a time when it was. */
static bool is_sole_voter(void *arg, const struct kl_image *image)
{
    const struct kl_quorum *quorum = arg;
    struct kl_voter_registry *registry = quorum->context.voters;
    kl_voter_registry_set_image(registry, image);
    const struct kl_node_ids ids = kl_voter_registry_ids(registry);
    return ids.count == 1 && ids.items[0] == quorum->context.node->id &&
           !log_directory_has(quorum, KL_RAFT_DIR_NAME) &&
           !(kl_voter_registry_is_recorded(registry) &&
             log_directory_has(quorum, KL_RAFT_DIR_NAME ".new"));
}

static enum kl_status check_can_be_one_of_several(const struct kl_quorum *quorum,
                                                  struct kl_error *error)
{
    const struct kl_quorum_context *context = &quorum->context;
    const struct kl_voters_record *record = kl_image_voters_record(quorum->published_image);
    const bool is_recorded = kl_voter_registry_is_recorded(context->voters);
    const size_t count = is_recorded ? record->voters.count : context->node->voters.count;
    if (!context->node->controller_listener_name) {
        return kl_fail(
            error, KL_INVALID,
            "this node's metadata log belongs to a quorum of several voters, but the node "
            "has no controller listener. If it is a broker, set process.roles=broker and "
            "name its controllers. If the other voters are gone for good, run `klamm "
            "quorum recover`");
    }
    if (!quorum->libraft) {
        return KL_UNSUPPORTED; /* kl_libraft_backend_new has set the message. */
    }
    if (count > KL_MAX_VOTERS || (count == 2 && !is_recorded && context->node->has_static_voters &&
                                  !log_directory_has(quorum, KL_RAFT_DIR_NAME))) {
        return kl_fail(error, KL_INVALID,
                       "%s names %zu controllers; use one, or from three to %d. Three survive one "
                       "failure, and five survive two",
                       is_recorded ? "the metadata log" : "the properties file", count,
                       KL_MAX_VOTERS);
    }
    kl_quorum_warn_if_file_names_no_other(quorum);
    return KL_OK;
}

static void on_metadata_log_failed(void *arg, const char *message)
{
    kl_quorum_fail(arg, message);
}

static enum kl_status open_metadata_log(struct kl_quorum *quorum, struct kl_error *error)
{
    struct kl_log_manager *log_manager = quorum->options.log_manager;
    const bool needs_metadata =
        quorum->context.node->is_sole_voter && kl_log_manager_has_partitions(log_manager);
    /* Checked before the log is opened, because opening creates the directory, and a failed startup
     * should change nothing on disk. */
    if (needs_metadata && !log_directory_has(quorum, "")) {
        return refuse_orphaned_partitions(quorum, error);
    }
    const struct kl_metadata_log_options options = {
        .loop = quorum->options.loop,
        .executors = quorum->options.executors,
        .is_only_copy = is_sole_voter,
        .on_progress = kl_quorum_on_log_progress,
        .on_failed = on_metadata_log_failed,
        .arg = quorum,
    };
    const enum kl_status status = kl_metadata_log_open(
        &options, log_manager, quorum->context.config, &quorum->context.metadata_log, error);
    if (status != KL_OK) {
        return status;
    }
    const bool is_empty = kl_metadata_log_committed(quorum->context.metadata_log).offset == 0;
    if (needs_metadata && is_empty) {
        return refuse_orphaned_partitions(quorum, error);
    }
    if (!is_empty && !kl_log_manager_cluster_id(log_manager)) {
        return kl_fail(error, KL_INVALID,
                       "%s has a metadata log but no meta.properties, so its cluster is unknown; "
                       "restore that file",
                       kl_log_manager_metadata_dir(log_manager).path);
    }
    const struct kl_host_port *address = &quorum->context.node->voters.items[0].address;
    return kl_admission_check_features(kl_metadata_log_image(quorum->context.metadata_log),
                                       address->host, address->port, error);
}

enum kl_status kl_quorum_open(const struct kl_quorum_options *options, struct kl_quorum **quorum,
                              struct kl_error *error)
{
    struct kl_quorum *opened = KL_NEW(struct kl_quorum);
    struct kl_quorum_context *context = &opened->context;
    opened->options = *options;
    *context = (struct kl_quorum_context){
        .quorum = opened,
        .loop = options->loop,
        .executors = options->executors,
        .log_manager = options->log_manager,
        .incarnations = &opened->incarnations,
        .config = kl_rcu_acquire(options->config),
        .directory_id = kl_log_manager_metadata_dir(options->log_manager).id,
    };
    context->node = kl_config_node(context->config);
    context->voters = kl_voter_registry_new(context->node);
    opened->voter_changes = kl_voter_changes_new(context);
    opened->images = kl_image_rcu_new();
    opened->observers = kl_observers_new(context);
    kl_incarnations_init(&opened->incarnations, context->node->id);

    enum kl_status status = open_metadata_log(opened, error);
    if (status == KL_OK) {
        struct kl_metadata_log *metadata_log = context->metadata_log;
        const char *path = kl_log_identity(kl_metadata_log_partition(metadata_log))->path;

        /* A Kafka controller may have announced an epoch without writing any record in it, and
         * Kafka's brokers would then reject a leader with a lower epoch. */
        const int32_t kafka_epoch = kl_quorum_state_read(path).epoch;
        context->epoch_at_open = KL_MAX(kl_metadata_log_committed(metadata_log).epoch, kafka_epoch);
        opened->published_image = kl_image_retain(kl_metadata_log_image(metadata_log));
        kl_rcu_publish(opened->images, (void *)kl_image_retain(opened->published_image));
        opened->snapshot_generator = kl_snapshot_generator_new(metadata_log, context->config);
        kl_quorum_init_role(opened);
        opened->sole_voter = kl_sole_voter_new(context);
        opened->libraft = kl_libraft_backend_new(context, error);
        const bool is_alone = is_sole_voter(opened, opened->published_image);
        opened->backend = is_alone ? opened->sole_voter : opened->libraft;
        status = is_alone ? kl_sole_voter_prepare(context, error)
                          : check_can_be_one_of_several(opened, error);
    }
    if (status != KL_OK) {
        kl_quorum_free(opened);
        return status;
    }
    *quorum = opened;
    return KL_OK;
}

void kl_quorum_free(struct kl_quorum *quorum)
{
    if (quorum->libraft) {
        quorum->libraft->free(quorum->libraft);
    }
    if (quorum->sole_voter) {
        quorum->sole_voter->free(quorum->sole_voter);
    }
    kl_voter_changes_free(quorum->voter_changes);
    kl_observers_free(quorum->observers);
    kl_controller_registration_manager_fini(&quorum->registration);
    kl_snapshot_generator_free(quorum->snapshot_generator);
    kl_metadata_log_free(quorum->context.metadata_log);
    kl_image_release(quorum->published_image);
    kl_rcu_free(quorum->images);
    kl_voter_registry_free(quorum->context.voters);
    kl_incarnations_fini(&quorum->incarnations);
    kl_config_release(quorum->context.config);
    free(quorum);
}
