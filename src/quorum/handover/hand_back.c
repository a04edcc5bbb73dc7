/* Prepares a stopped libraft voter's directory for a Kafka controller.
 *
 * A voter does not know which of its last Raft entries are committed, because it hears of a commit
 * one round late. So all of them are appended to the metadata log, where Kafka takes them for an
 * uncommitted tail. A committed change is then in a majority of the logs, and Kafka elects its
 * leader by the same rule as libraft, so that leader has the change.
 *
 * Klamm takes the whole metadata log as committed, and must not start on such a log while it still
 * has raft/. The first step therefore blocks both Kafka and Klamm, and the last step lets them
 * start. Every step between them can be repeated. */
#include <inttypes.h>

#include "context.h"
#include "handover/quorum_state.h"
#include "klamm/base/file.h"
#include "klamm/config/config.h"
#include "klamm/log/append.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/voters.h"
#include "klamm/quorum/handover.h"
#include "klamm/quorum/inspect.h"

#define REJOIN_ADVICE "Start it as Klamm, and stop it again when `klamm cluster status` is healthy"

struct hand_back {
    const struct kl_config *config;
    const struct kl_node_config *node;
    struct kl_log_manager *log_manager;
    struct kl_arena arena;
    const char *log_path;
    const char *raft_path;

    struct kl_position log_end;  /* Of the metadata log, as it was found. */
    struct kl_position tail_end; /* Where that log will end with the tail. */
    struct kl_buf tail;          /* The batches that are only in raft/. */
    int32_t epoch;               /* The highest that this voter has seen. */
};

static struct kl_position end_of(const struct kl_batch_header *header)
{
    return (struct kl_position){ kl_batch_last_offset(header) + 1, header->leader_epoch };
}

static enum kl_status note_log_end(void *arg, struct kl_bytes batch,
                                   const struct kl_batch_header *header, struct kl_error *error)
{
    (void)batch;
    (void)error;
    struct hand_back *hand_back = arg;
    if (end_of(header).offset >= hand_back->log_end.offset) {
        hand_back->log_end = end_of(header);
    }
    return KL_OK;
}

static enum kl_status read_metadata_log(struct hand_back *hand_back, struct kl_error *error)
{
    const struct kl_image *image = NULL;
    enum kl_status status =
        kl_inspect_metadata_image(hand_back->node->metadata_log_dir, &image, error);
    if (status != KL_OK) {
        return status;
    }
    if (!kl_image_voters_record(image) &&
        kl_config_list(hand_back->config, KL_SET_CONTROLLER_QUORUM_VOTERS).count == 0) {
        status = kl_fail(error, KL_INVALID,
                         "the quorum is static (kraft.version is 0), so Kafka needs its voters in "
                         "controller.quorum.voters. Add that setting to each controller's file");
    }
    hand_back->log_end.offset = image->offset + 1; /* The log may be empty after a snapshot. */
    kl_image_release(image);
    return status == KL_OK ? kl_inspect_batches(hand_back->log_path, note_log_end, hand_back, error)
                           : status;
}

/* A batch from an epoch before the log's last one is skipped whatever its offset. It is left over
 * from before a snapshot was installed, or from before Kafka last ran here. */
static enum kl_status add_to_tail(void *arg, struct kl_bytes batch,
                                  const struct kl_batch_header *header, struct kl_error *error)
{
    struct hand_back *hand_back = arg;
    const struct kl_position end = hand_back->tail_end;
    if (header->leader_epoch < end.epoch || end_of(header).offset <= end.offset) {
        return KL_OK;
    }
    if (header->base_offset != end.offset) {
        return kl_fail(error, KL_CORRUPT,
                       "its batch at offset %" PRId64 " does not continue the metadata log, which "
                       "ends at offset %" PRId64 ". " REJOIN_ADVICE,
                       header->base_offset, end.offset);
    }
    kl_buf_append(&hand_back->tail, batch.data, batch.size);
    hand_back->tail_end = end_of(header);
    return KL_OK;
}

static enum kl_status read_tail(struct hand_back *hand_back, struct kl_error *error)
{
    enum kl_status status = read_metadata_log(hand_back, error);
    struct kl_inspected_raft_log raft_log;
    hand_back->tail_end = hand_back->log_end;
    if (status == KL_OK) {
        status = kl_inspect_raft_log(hand_back->node->metadata_log_dir, hand_back->node->id,
                                     add_to_tail, hand_back, &raft_log, error);
    }
    if (status != KL_OK) {
        return status;
    }
    if (raft_log.may_lack_entries || hand_back->tail_end.offset < raft_log.snapshot_end_offset) {
        return kl_fail(error, KL_INVALID, "this voter may lack committed changes. " REJOIN_ADVICE);
    }
    hand_back->epoch = KL_MAX(hand_back->epoch, raft_log.highest_epoch);
    hand_back->epoch = KL_MAX(hand_back->epoch, hand_back->tail_end.epoch);
    return KL_OK;
}

static enum kl_status append_tail(struct hand_back *hand_back, struct kl_error *error)
{
    const struct kl_log_config log_config = kl_log_config_default();
    struct kl_log *log;
    enum kl_status status =
        kl_log_manager_open_metadata_log(hand_back->log_manager, &log_config, &log, error);
    if (status != KL_OK) {
        return status;
    }
    /* A crash while a snapshot was being installed leaves a log that ends before that snapshot. */
    if (kl_log_offsets(log).end < hand_back->log_end.offset) {
        status = kl_log_truncate_fully(log, hand_back->log_end.offset, error);
    }
    if (status == KL_OK && hand_back->tail.size > 0) {
        const struct kl_follower_append append = { .batches = kl_buf_bytes(&hand_back->tail),
                                                   .leader_epoch = -1,
                                                   .may_block = true };
        struct kl_appended appended;
        status = kl_log_append_as_follower(log, &append, &appended, error);
    }
    if (status == KL_OK) {
        status = kl_log_sync(log, INT64_MAX, error);
    }
    kl_log_release(log);
    return status == KL_OK ? kl_log_manager_close(hand_back->log_manager, -1, error) : status;
}

static enum kl_status write_state(const struct hand_back *hand_back,
                                  enum kl_quorum_state_owner owner, struct kl_error *error)
{
    const struct kl_quorum_state_file state = { owner, hand_back->epoch };
    return kl_quorum_state_write(hand_back->log_path, state, error);
}

/* raft/ is renamed before it is deleted, so that a second run never reads a part of it. */
static enum kl_status move_entries(struct hand_back *hand_back, const char *retired_path,
                                   struct kl_error *error)
{
    enum kl_status status = read_tail(hand_back, error);
    if (status == KL_OK) {
        status = write_state(hand_back, KL_QUORUM_STATE_HANDING_BACK, error);
    }
    if (status == KL_OK) {
        status = append_tail(hand_back, error);
    }
    if (status == KL_OK) {
        status = kl_path_rename(hand_back->raft_path, retired_path, error);
    }
    return status == KL_OK ? kl_dir_sync(hand_back->log_path, error) : status;
}

static enum kl_status run_steps(struct hand_back *hand_back, struct kl_error *error)
{
    const char *retired_path =
        kl_arena_format(&hand_back->arena, "%s.retired", hand_back->raft_path).data;
    const struct kl_quorum_state_file state = kl_quorum_state_read(hand_back->log_path);
    struct kl_path_info info;
    enum kl_status status = KL_OK;
    hand_back->epoch = state.epoch;
    if (kl_path_stat(hand_back->raft_path, &info, NULL) != KL_NOT_FOUND) {
        status = move_entries(hand_back, retired_path, error);
    } else if (state.owner == KL_QUORUM_STATE_KLAMM) {
        return kl_fail(error, KL_INVALID,
                       "%s is missing, so this voter may lack committed changes. " REJOIN_ADVICE,
                       hand_back->raft_path);
    } else if (state.owner != KL_QUORUM_STATE_HANDING_BACK) {
        return KL_OK;
    }
    if (status == KL_OK) {
        status = kl_path_remove(retired_path, error);
    }
    if (status == KL_OK) {
        status = kl_dir_sync(hand_back->log_path, error);
    }
    return status == KL_OK ? write_state(hand_back, KL_QUORUM_STATE_KAFKA, error) : status;
}

enum kl_status kl_handover_hand_back(const struct kl_config *config, struct kl_error *error)
{
    struct hand_back hand_back = { .config = config, .node = kl_config_node(config) };
    const char *dir = hand_back.node->metadata_log_dir;
    hand_back.log_path = kl_arena_format(&hand_back.arena, "%s/" KL_METADATA_LOG_NAME, dir).data;
    hand_back.raft_path =
        kl_arena_format(&hand_back.arena, "%s/" KL_RAFT_DIR_NAME, hand_back.log_path).data;
    const struct kl_log_manager_options options = {
        .node_id = hand_back.node->id,
        .metadata_dir = dir,
        .config = kl_log_manager_config_of(config),
    };
    enum kl_status status = kl_log_manager_open(&options, &hand_back.log_manager, error);
    if (status == KL_OK) {
        status = run_steps(&hand_back, error);
    }
    kl_log_manager_free(hand_back.log_manager);
    kl_buf_fini(&hand_back.tail);
    kl_arena_fini(&hand_back.arena);
    return status;
}
