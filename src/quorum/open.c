/* Builds a quorum from what its directory holds, or says why that would not be safe. */
#include <jansson.h>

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
                   kl_log_manager_metadata_dir(quorum->options.store).path);
}

/* Opening the log would create it, and a refusal should leave no trace. */
static bool has_log_directory(struct kl_log_manager *store)
{
    char *path = kl_format("%s/" KL_METADATA_LOG_NAME, kl_log_manager_metadata_dir(store).path);
    struct kl_path_info info;
    const bool exists = kl_path_stat(path, &info, NULL) != KL_NOT_FOUND;
    free(path);
    return exists;
}

/* A Kafka controller may have announced an epoch in which it wrote nothing. Its brokers would
 * not follow a leader of a lower one. */
static int32_t epoch_left_by_kafka(const char *log_path)
{
    char *path = kl_format("%s/" KL_QUORUM_STATE_NAME, log_path);
    struct kl_buf text = { 0 };
    json_int_t epoch = 0;
    if (kl_path_read(path, KL_MIB, &text, NULL) == KL_OK) {
        json_t *state = json_loadb(kl_buf_str(&text).data, text.size, 0, NULL);
        epoch = json_integer_value(json_object_get(state, "leaderEpoch"));
        json_decref(state);
    }
    kl_buf_fini(&text);
    free(path);
    return epoch > 0 && epoch < INT32_MAX ? (int32_t)epoch : 0;
}

static void on_ledger_failed(void *arg, const char *message)
{
    kl_quorum_fail(arg, message);
}

static enum kl_status open_ledger(struct kl_quorum *quorum, struct kl_error *error)
{
    struct kl_log_manager *store = quorum->options.store;
    const bool needs_metadata = quorum->node->is_sole_voter && kl_log_manager_has_partitions(store);
    if (needs_metadata && !has_log_directory(store)) {
        return refuse_orphaned_partitions(quorum, error);
    }
    const struct kl_ledger_options options = {
        .loop = quorum->options.loop,
        .workers = quorum->options.workers,
        .is_only_copy = quorum->node->is_sole_voter,
        .on_round = kl_quorum_on_round,
        .on_failed = on_ledger_failed,
        .arg = quorum,
    };
    const enum kl_status status =
        kl_ledger_open(&quorum->ledger, &options, store, quorum->config, error);
    if (status != KL_OK) {
        return status;
    }
    const bool is_empty = quorum->ledger.committed.offset == 0;
    if (needs_metadata && is_empty) {
        return refuse_orphaned_partitions(quorum, error);
    }
    if (!is_empty && !kl_log_manager_cluster_id(store)) {
        return kl_fail(error, KL_INVALID,
                       "%s has a metadata log but no meta.properties, so its cluster is unknown; "
                       "restore that file",
                       kl_log_manager_metadata_dir(store).path);
    }
    const struct kl_host_port *address = &quorum->node->voters.items[0].address;
    return kl_admission_check(quorum->ledger.image, address->host, address->port, error);
}

enum kl_status kl_quorum_open(const struct kl_quorum_options *options, struct kl_quorum **quorum,
                              struct kl_error *error)
{
    struct kl_quorum *fresh = KL_NEW(struct kl_quorum);
    fresh->options = *options;
    fresh->config = kl_rcu_acquire(options->config);
    fresh->node = kl_config_node(fresh->config);
    fresh->directory_id = kl_log_manager_metadata_dir(options->store).id;
    fresh->images = kl_image_rcu_new();
    kl_list_init(&fresh->parked_fetches);
    kl_incarnations_init(&fresh->incarnations, fresh->node);
    KL_EACH(voter, fresh->node->voters) {
        KL_VEC_PUSH(&fresh->voter_ids, voter->id);
    }

    enum kl_status status = open_ledger(fresh, error);
    if (status == KL_OK) {
        const int32_t left_epoch = epoch_left_by_kafka(kl_log_identity(fresh->ledger.log)->path);
        fresh->epoch_at_open = KL_MAX(fresh->ledger.committed.epoch, left_epoch);
        fresh->published = kl_image_retain(fresh->ledger.image);
        kl_rcu_publish(fresh->images, (void *)kl_image_retain(fresh->published));
        kl_snapshotter_init(&fresh->snapshotter, &fresh->ledger, fresh->config);
        kl_quorum_init_seat(fresh);
        status = fresh->node->is_sole_voter ? kl_sole_voter_open(fresh, &fresh->backend, error)
                                            : kl_consensus_open(fresh, &fresh->backend, error);
    }
    if (status != KL_OK) {
        kl_quorum_free(fresh);
        return status;
    }
    *quorum = fresh;
    return KL_OK;
}

void kl_quorum_free(struct kl_quorum *quorum)
{
    kl_log_dir_reports_clear(&quorum->log_dir_reports);
    if (quorum->backend) {
        quorum->backend->free(quorum->backend);
    }
    kl_quorum_forget_observers(quorum);
    kl_enrolment_fini(&quorum->enrolment);
    kl_ledger_fini(&quorum->ledger);
    kl_image_release(quorum->published);
    kl_rcu_free(quorum->images);
    KL_VEC_FINI(&quorum->voter_ids);
    kl_incarnations_fini(&quorum->incarnations);
    kl_config_release(quorum->config);
    free(quorum);
}
