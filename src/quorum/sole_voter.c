/* The backend for a quorum with one voter. A batch is committed as soon as it is synced to this
 * node's disk. At each startup the node becomes the leader in a new epoch. */
#include "backend.h"
#include "handover/quorum_state.h"
#include "klamm/base/alloc.h"
#include "klamm/base/file.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/log/log_manager.h"

struct sole_voter {
    struct kl_quorum_backend backend;
    const struct kl_quorum_context *context;
};

static const struct kl_quorum_context *context_of(struct kl_quorum_backend *backend)
{
    return KL_CONTAINER_OF(backend, struct sole_voter, backend)->context;
}

static void start(struct kl_quorum_backend *backend)
{
    const struct kl_quorum_context *context = context_of(backend);
    kl_quorum_become_leader(context->quorum, kl_quorum_epoch(context->quorum) + 1);
}

static void submit(struct kl_quorum_backend *backend, struct kl_buf *batch)
{
    kl_metadata_log_append(context_of(backend)->metadata_log, kl_buf_bytes(batch));
    kl_buf_fini(batch);
}

static void free_backend(struct kl_quorum_backend *backend)
{
    free(KL_CONTAINER_OF(backend, struct sole_voter, backend));
}

/* Kafka ignores controller.quorum.voters once its log has a VotersRecord, so a node that began
 * alone may still name only itself there. Kafka ran last if no record is from a later epoch than
 * its quorum-state file. */
static bool is_one_of_kafkas_voters(const struct kl_quorum_context *context, const char *log_path)
{
    const struct kl_voters_record *record =
        kl_image_voters_record(kl_metadata_log_image(context->metadata_log));
    const struct kl_quorum_state_file state = kl_quorum_state_read(log_path);
    return record && record->voters.count > 1 && state.owner == KL_QUORUM_STATE_KAFKA &&
           state.epoch >= kl_metadata_log_committed(context->metadata_log).epoch;
}

/* Rejects a log that belongs to a larger quorum, because leading alone from it would create a
 * second, diverging cluster. */
static enum kl_status check_log_is_ours(const struct kl_quorum_context *context,
                                        struct kl_error *error)
{
    const char *log_path = kl_log_identity(kl_metadata_log_partition(context->metadata_log))->path;
    const struct kl_broker_ids voters = kl_metadata_log_voters(context->metadata_log);
    if (voters.count > 0 && !kl_broker_ids_contain(voters, context->node->id)) {
        return kl_fail(error, KL_INVALID,
                       "%s is a broker's copy of the log of other controllers, such as node %d; "
                       "set process.roles=broker and name them",
                       log_path, voters.items[0]);
    }
    if (is_one_of_kafkas_voters(context, log_path)) {
        return kl_fail(error, KL_INVALID,
                       "%s records a quorum of several voters, but controller.quorum.voters names "
                       "only this node. Replace that setting with "
                       "controller.quorum.bootstrap.servers",
                       log_path);
    }
    return kl_quorum_state_unblock_kafka(log_path, error);
}

static enum kl_status write_cluster_id(const struct kl_quorum_context *context,
                                       struct kl_error *error)
{
    struct kl_log_manager *log_manager = context->log_manager;
    const char *cluster_id = kl_log_manager_cluster_id(log_manager);
    if (cluster_id) {
        return kl_log_manager_identify(log_manager, cluster_id, error);
    }
    char *new_id = kl_config_new_cluster_id(context->config);
    const enum kl_status status = kl_log_manager_identify(log_manager, new_id, error);
    if (status == KL_OK) {
        KL_INFO(QUORUM, "the data directory is empty: starting the new cluster %s", new_id);
    }
    free(new_id);
    return status;
}

enum kl_status kl_sole_voter_prepare(const struct kl_quorum_context *context,
                                     struct kl_error *error)
{
    const enum kl_status status = check_log_is_ours(context, error);
    return status == KL_OK ? write_cluster_id(context, error) : status;
}

struct kl_quorum_backend *kl_sole_voter_new(const struct kl_quorum_context *context)
{
    struct sole_voter *voter = KL_NEW(struct sole_voter);
    voter->backend =
        (struct kl_quorum_backend){ .start = start, .submit = submit, .free = free_backend };
    voter->context = context;
    return &voter->backend;
}
