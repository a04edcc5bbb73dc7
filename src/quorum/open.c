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

/* Checked before the log is opened, because opening creates the directory, and a failed startup
 * should change nothing on disk. */
static bool has_log_directory(struct kl_log_manager *log_manager)
{
    char *path =
        kl_format("%s/" KL_METADATA_LOG_NAME, kl_log_manager_metadata_dir(log_manager).path);
    struct kl_path_info info;
    const bool exists = kl_path_stat(path, &info, NULL) != KL_NOT_FOUND;
    free(path);
    return exists;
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
    if (needs_metadata && !has_log_directory(log_manager)) {
        return refuse_orphaned_partitions(quorum, error);
    }
    const struct kl_metadata_log_options options = {
        .loop = quorum->options.loop,
        .executors = quorum->options.executors,
        .is_only_copy = quorum->context.node->is_sole_voter,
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
    return kl_admission_check(kl_metadata_log_image(quorum->context.metadata_log), address->host,
                              address->port, error);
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
    KL_EACH(voter, context->node->voters) {
        KL_VEC_PUSH(&opened->voter_ids, voter->id);
    }
    context->voter_ids = (struct kl_broker_ids){ opened->voter_ids.items, opened->voter_ids.count };
    opened->images = kl_image_rcu_new();
    opened->observers = kl_observers_new(context);
    kl_incarnations_init(&opened->incarnations, context->node);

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
        status = context->node->is_sole_voter
                     ? kl_sole_voter_open(context, &opened->backend, error)
                     : kl_libraft_backend_open(context, &opened->backend, error);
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
    if (quorum->backend) {
        quorum->backend->free(quorum->backend);
    }
    kl_observers_free(quorum->observers);
    kl_controller_registration_manager_fini(&quorum->registration);
    kl_snapshot_generator_free(quorum->snapshot_generator);
    kl_metadata_log_free(quorum->context.metadata_log);
    kl_image_release(quorum->published_image);
    kl_rcu_free(quorum->images);
    KL_VEC_FINI(&quorum->voter_ids);
    kl_incarnations_fini(&quorum->incarnations);
    kl_config_release(quorum->context.config);
    free(quorum);
}
