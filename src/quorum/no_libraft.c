/* Replaces libraft/ in a build without libraft, which can have only one voter. */
#include "backend.h"
#include "klamm/base/file.h"
#include "klamm/quorum/inspect.h"

struct kl_quorum_backend *kl_libraft_backend_new(const struct kl_quorum_context *context,
                                                 struct kl_error *error)
{
    (void)context;
    kl_fail(error, KL_UNSUPPORTED,
            "this node is one of several controllers, but this build has no libraft. "
            "Install libraft 0.22.1 or later (libraft-dev; on Debian 12, from "
            "bookworm-backports) and build again");
    return NULL;
}

enum kl_status kl_inspect_raft_log(const char *metadata_dir, int32_t node_id,
                                   kl_batch_visitor *visit, void *arg,
                                   struct kl_inspected_raft_log *log, struct kl_error *error)
{
    (void)node_id;
    (void)visit;
    (void)arg;
    *log = (struct kl_inspected_raft_log){ 0 };
    char *path = kl_format("%s/" KL_METADATA_LOG_NAME "/" KL_RAFT_DIR_NAME, metadata_dir);
    struct kl_path_info info;
    enum kl_status status = kl_path_stat(path, &info, error);
    if (status == KL_OK) {
        status = kl_fail(error, KL_UNSUPPORTED, "cannot read %s: this build has no libraft", path);
    }
    free(path);
    return status;
}
