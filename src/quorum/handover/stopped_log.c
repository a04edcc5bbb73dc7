/* Reads a stopped voter's metadata log and Raft entries, and appends the entries to the log. */
#include "handover/stopped_log.h"

#include "context.h"
#include "handover/quorum_state.h"
#include "klamm/base/file.h"
#include "klamm/log/append.h"
#include "klamm/log/log_manager.h"

enum kl_status kl_stopped_log_open(struct kl_stopped_log *log, const struct kl_config *config,
                                   struct kl_error *error)
{
    *log = (struct kl_stopped_log){ .node = kl_config_node(config) };
    const char *dir = log->node->metadata_log_dir;
    log->log_path = kl_arena_format(&log->arena, "%s/" KL_METADATA_LOG_NAME, dir).data;
    log->raft_path = kl_arena_format(&log->arena, "%s/" KL_RAFT_DIR_NAME, log->log_path).data;
    const struct kl_log_manager_options options = {
        .node_id = log->node->id,
        .metadata_dir = dir,
        .config = kl_log_manager_config_of(config),
    };
    const enum kl_status status = kl_log_manager_open(&options, &log->log_manager, error);
    log->epoch = kl_quorum_state_read(log->log_path).epoch;
    return status;
}

void kl_stopped_log_close(struct kl_stopped_log *log)
{
    kl_log_manager_free(log->log_manager);
    kl_image_release(log->image);
    kl_buf_fini(&log->tail);
    kl_arena_fini(&log->arena);
}

bool kl_stopped_log_has_raft_dir(const struct kl_stopped_log *log)
{
    struct kl_path_info info;
    return kl_path_stat(log->raft_path, &info, NULL) != KL_NOT_FOUND;
}

static struct kl_position end_of(const struct kl_batch_header *header)
{
    return (struct kl_position){ kl_batch_last_offset(header) + 1, header->leader_epoch };
}

static enum kl_status note_log_end(void *arg, struct kl_bytes batch,
                                   const struct kl_batch_header *header, struct kl_error *error)
{
    (void)batch;
    (void)error;
    struct kl_stopped_log *log = arg;
    if (end_of(header).offset >= log->log_end.offset) {
        log->log_end = end_of(header);
    }
    return KL_OK;
}

/* A batch from an epoch before the log's last one is skipped whatever its offset. It is left over
 * from before a snapshot was installed, or from before Kafka last ran here. */
static enum kl_status add_to_tail(void *arg, struct kl_bytes batch,
                                  const struct kl_batch_header *header, struct kl_error *error)
{
    (void)error;
    struct kl_stopped_log *log = arg;
    const struct kl_position end = log->tail_end;
    if (header->leader_epoch < end.epoch || end_of(header).offset <= end.offset) {
        return KL_OK;
    }
    if (header->base_offset != end.offset) {
        log->may_lack_entries = true;
        return KL_OK;
    }
    kl_buf_append(&log->tail, batch.data, batch.size);
    log->tail_end = end_of(header);
    return KL_OK;
}

enum kl_status kl_stopped_log_read(struct kl_stopped_log *log, struct kl_error *error)
{
    const char *dir = log->node->metadata_log_dir;
    enum kl_status status = kl_inspect_metadata_image(dir, &log->image, error);
    if (status != KL_OK) {
        return status;
    }
    /* The log may be empty after a snapshot. */
    log->log_end = (struct kl_position){ log->image->offset + 1, KL_MAX(log->image->epoch, 0) };
    if (log->log_end.offset > 0 || kl_stopped_log_has_raft_dir(log)) {
        status = kl_inspect_batches(log->log_path, note_log_end, log, error);
    }
    log->tail_end = log->log_end;
    struct kl_inspected_raft_log *raft_log = &log->raft_log;
    if (status == KL_OK && kl_stopped_log_has_raft_dir(log)) {
        status = kl_inspect_raft_log(dir, log->node->id, add_to_tail, log, raft_log, error);
    }
    log->may_lack_entries |=
        raft_log->may_lack_entries || log->tail_end.offset < raft_log->snapshot_end_offset;
    log->epoch = KL_MAX(log->epoch, raft_log->highest_epoch);
    log->epoch = KL_MAX(log->epoch, log->tail_end.epoch);
    return status;
}

enum kl_status kl_stopped_log_append_tail(struct kl_stopped_log *log, struct kl_error *error)
{
    const struct kl_log_config log_config = kl_log_config_default();
    struct kl_log *partition;
    enum kl_status status =
        kl_log_manager_open_metadata_log(log->log_manager, &log_config, &partition, error);
    if (status != KL_OK) {
        return status;
    }
    /* A crash while a snapshot was being installed leaves a log that ends before that snapshot. */
    if (kl_log_offsets(partition).end < log->log_end.offset) {
        status = kl_log_truncate_fully(partition, log->log_end.offset, error);
    }
    if (status == KL_OK && log->tail.size > 0) {
        const struct kl_follower_append append = { .batches = kl_buf_bytes(&log->tail),
                                                   .leader_epoch = -1,
                                                   .may_block = true };
        struct kl_appended appended;
        status = kl_log_append_as_follower(partition, &append, &appended, error);
    }
    if (status == KL_OK) {
        status = kl_log_sync(partition, INT64_MAX, error);
    }
    kl_log_release(partition);
    return status == KL_OK ? kl_log_manager_close(log->log_manager, -1, error) : status;
}
