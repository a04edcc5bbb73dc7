/* Reads the entries in a stopped voter's raft directory. */
#include "klamm/quorum/inspect.h"

#include "context.h"
#include "klamm/protocol/messages/quorum_greeting.h"
#include "libraft/progress_file.h"
#include "libraft/raft_id.h"
#include "libraft/workarounds.h"

struct inspection {
    kl_batch_visitor *visit;
    void *arg;
    struct kl_inspected_raft_log *log;
    int32_t epoch_base;
};

/* Visits the batch at the front of each entry. The rest of an entry is padding. */
static enum kl_status visit_entries(const struct inspection *inspection,
                                    const struct raft_entry *entries, size_t count,
                                    struct kl_error *error)
{
    enum kl_status status = KL_OK;
    for (size_t i = 0; status == KL_OK && i < count; i++) {
        struct kl_bytes rest = { entries[i].buf.base, entries[i].buf.len };
        struct kl_bytes batch;
        struct kl_batch_header header;
        if (entries[i].type == RAFT_COMMAND) {
            status = kl_batch_next(&rest, &batch, &header, NULL) == KL_OK
                         ? inspection->visit(inspection->arg, batch, &header, error)
                         : kl_fail(error, KL_CORRUPT, "a Raft entry is not a metadata batch");
        }
    }
    return status;
}

static int64_t end_offset_of(const struct raft_snapshot *snapshot)
{
    struct kl_decoder decoder = { .rest = { snapshot->bufs[0].base, snapshot->bufs[0].len } };
    struct kl_quorum_state state;
    return kl_decode(&decoder, &kl_quorum_state_schema, 0, &state) ? state.end_offset : INT64_MAX;
}

static enum kl_status load(struct raft_io *io, const struct inspection *inspection,
                           struct kl_error *error)
{
    raft_term term = 0;
    raft_id vote = 0;
    struct raft_snapshot *snapshot = NULL;
    raft_index start_index = 0;
    struct raft_entry *entries = NULL;
    size_t count = 0;
    if (io->load(io, &term, &vote, &snapshot, &start_index, &entries, &count) != 0) {
        return kl_fail(error, KL_CORRUPT, "%s", io->errmsg);
    }
    inspection->log->highest_epoch = (int32_t)KL_MIN(inspection->epoch_base + term, INT32_MAX);
    inspection->log->snapshot_end_offset = snapshot ? end_offset_of(snapshot) : 0;
    const enum kl_status status = visit_entries(inspection, entries, count, error);
    kl_raft_loaded_free(snapshot, entries, count);
    return status;
}

static enum kl_status read_files(const char *path, int64_t own_id,
                                 const struct inspection *inspection, struct kl_error *error)
{
    struct uv_loop_s loop;
    const int result = uv_loop_init(&loop);
    if (result != 0) {
        return kl_fail_errno(error, -result, "cannot set up an event loop");
    }
    struct raft_uv_transport transport;
    struct kl_workarounds workarounds = { 0 };
    struct raft_io *io = &workarounds.io;
    enum kl_status status = kl_raft_dir_attach(path, &loop, &transport, io, error);
    if (status == KL_OK) {
        kl_workarounds_install(&workarounds, path);
        if (io->init(io, (raft_id)own_id, kl_raft_address_of(own_id).text) == 0) {
            status = load(io, inspection, error);
            io->close(io, NULL);
            uv_run(&loop, UV_RUN_DEFAULT);
        } else {
            status = kl_fail(error, KL_IO, "%s", io->errmsg);
        }
        raft_uv_close(io);
    }
    uv_loop_close(&loop);
    inspection->log->may_lack_entries |= workarounds.has_dropped_damaged_segment;
    return status;
}

enum kl_status kl_inspect_raft_log(const char *metadata_dir, int32_t node_id,
                                   kl_batch_visitor *visit, void *arg,
                                   struct kl_inspected_raft_log *log, struct kl_error *error)
{
    char *path = kl_format("%s/" KL_METADATA_LOG_NAME "/" KL_RAFT_DIR_NAME, metadata_dir);
    struct kl_path_info info;
    struct kl_membership membership;
    *log = (struct kl_inspected_raft_log){ 0 };
    enum kl_status status = kl_path_stat(path, &info, error);
    if (status == KL_OK) {
        status = kl_raft_dir_open(path, node_id, &membership, error);
    }
    if (status == KL_OK) {
        struct kl_progress_file file;
        struct kl_stored_progress progress;
        kl_progress_file_open(&file, path, &progress);
        kl_progress_file_close(&file);
        log->may_lack_entries = progress.is_recovering;
        for (size_t i = 0; i < KL_MAX_VOTERS && progress.peers[i].raft_id != 0; i++) {
            log->peer_ids.items[log->peer_ids.count++] = kl_raft_id_node(progress.peers[i].raft_id);
        }
        const struct inspection inspection = { visit, arg, log,
                                               membership.bootstrap_config.epoch_base };
        status = read_files(path, membership.raft_id, &inspection, error);
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "cannot read %s", path);
    }
    free(path);
    return status;
}
