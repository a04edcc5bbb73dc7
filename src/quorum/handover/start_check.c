/* Tells from a node's directories whether it is split, and which kind of voter may start there. */
#include "context.h"
#include "handover/quorum_state.h"
#include "klamm/base/file.h"
#include "klamm/quorum/handover.h"

static enum kl_quorum_state_owner owner_of(const char *metadata_dir)
{
    char *log_path = kl_format("%s/" KL_METADATA_LOG_NAME, metadata_dir);
    const enum kl_quorum_state_owner owner = kl_quorum_state_read(log_path).owner;
    free(log_path);
    return owner;
}

bool kl_handover_is_held_by_klamm(const char *metadata_dir)
{
    const enum kl_quorum_state_owner owner = owner_of(metadata_dir);
    char *raft_path = kl_format("%s/" KL_METADATA_LOG_NAME "/" KL_RAFT_DIR_NAME, metadata_dir);
    struct kl_path_info info;
    const bool has_raft_dir = kl_path_stat(raft_path, &info, NULL) == KL_OK;
    free(raft_path);
    return has_raft_dir || owner == KL_QUORUM_STATE_KLAMM || owner == KL_QUORUM_STATE_HANDING_BACK;
}

bool kl_handover_has_placeholder(const char *dir)
{
    char *path = kl_format("%s/" KL_METADATA_LOG_NAME, dir);
    struct kl_path_info info;
    const bool is_file = kl_path_stat(path, &info, NULL) == KL_OK && !info.is_directory;
    free(path);
    return is_file;
}

enum kl_status kl_handover_check_not_split(const struct kl_node_config *node,
                                           struct kl_error *error)
{
    bool has_placeholder = kl_handover_has_placeholder(node->metadata_log_dir);
    for (size_t i = 0; node->is_broker && i < node->log_dirs.count; i++) {
        has_placeholder |= kl_handover_has_placeholder(node->log_dirs.items[i]);
    }
    if (has_placeholder && node->is_broker) {
        return kl_fail(error, KL_INVALID,
                       "node %d is split into a controller and a broker. Use the .controller and "
                       ".broker files beside this properties file, or run `klamm migrate merge`",
                       node->id);
    }
    if (has_placeholder) {
        return kl_fail(error, KL_INVALID,
                       "%s has no metadata log. If `klamm migrate split` or `klamm migrate merge` "
                       "was interrupted, run it again",
                       node->metadata_log_dir);
    }
    return KL_OK;
}

enum kl_status kl_handover_check_start(const struct kl_node_config *node, struct kl_error *error)
{
    if (owner_of(node->metadata_log_dir) == KL_QUORUM_STATE_HANDING_BACK) {
        return kl_fail(error, KL_INVALID,
                       "`klamm migrate hand-back` was interrupted in %s; run it again",
                       node->metadata_log_dir);
    }
    return kl_handover_check_not_split(node, error);
}
