/* Identifies and locks a stopped node's directories, and switches to their owner. */
#include "migrate/stopped_node.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "klamm/base/assert.h"
#include "klamm/base/logging.h"
#include "klamm/log/inspect.h"

const char *kl_stopped_node_path(const struct kl_stopped_node *stopped, const char *dir,
                                 const char *name)
{
    return kl_arena_format(stopped->arena, "%s/%s", dir, name).data;
}

enum kl_status kl_stopped_node_identify(struct kl_stopped_node *stopped, struct kl_error *error)
{
    const char *dir = stopped->node->metadata_log_dir;
    const char *meta_path = kl_stopped_node_path(stopped, dir, "meta.properties");
    struct stat info;
    if (stat(meta_path, &info) != 0) {
        return kl_fail_errno(error, errno, "cannot find the node's metadata directory by %s",
                             meta_path);
    }
    if (getuid() != 0 && getuid() != info.st_uid) {
        return kl_fail(error, KL_DENIED, "%s belongs to user %u. Run this as that user or as root",
                       meta_path, info.st_uid);
    }
    stopped->owner = info.st_uid;
    stopped->group = info.st_gid;

    struct kl_inspected_dir inspected;
    const enum kl_status status =
        kl_inspect_dir(dir, stopped->node->id, stopped->arena, &inspected, error);
    return status == KL_OK ? kl_stopped_node_act_as_owner(stopped, error) : status;
}

enum kl_status kl_stopped_node_act_as_owner(const struct kl_stopped_node *stopped,
                                            struct kl_error *error)
{
    if (getuid() == 0 && (setegid(stopped->group) != 0 || seteuid(stopped->owner) != 0)) {
        return kl_fail_errno(error, errno, "cannot act as user %u", stopped->owner);
    }
    return KL_OK;
}

void kl_stopped_node_act_as_caller(void)
{
    const bool is_restored = seteuid(getuid()) == 0 && setegid(getgid()) == 0;
    KL_ASSERT(is_restored);

    /* A change of user clears this flag, which makes /proc/self unreadable. */
    prctl(PR_SET_DUMPABLE, 1);
}

enum kl_status kl_stopped_node_lock(struct kl_stopped_node *stopped, const char *dir,
                                    struct kl_error *error)
{
    struct kl_file lock;
    const enum kl_status status =
        kl_file_open(&lock, kl_stopped_node_path(stopped, dir, ".lock"), KL_FILE_CREATE, error);
    if (status != KL_OK) {
        return status == KL_NOT_FOUND ? KL_OK : status;
    }
    KL_VEC_PUSH(&stopped->locks, lock);
    return kl_file_lock(&lock, error);
}

void kl_stopped_node_fini(struct kl_stopped_node *stopped)
{
    KL_EACH(lock, stopped->locks) {
        kl_file_close(lock);
    }
    KL_VEC_FINI(&stopped->locks);
    kl_stopped_node_act_as_caller();
}

void kl_stopped_node_run(struct kl_cli *cli,
                         enum kl_status (*work)(struct kl_cli *, struct kl_stopped_node *,
                                                struct kl_error *))
{
    /* `klamm check` reports the settings that have no effect. */
    kl_logger_set_level(KL_LOGGER_CONFIG, KL_LEVEL_ERROR);

    /* Like the node itself, create no file that other users can read. */
    umask(umask(0) | S_IRWXO);

    struct kl_stopped_node stopped = { .arena = cli->arena, .file = cli->operands.items[0].data };
    struct kl_error error;
    enum kl_status status =
        kl_config_load_for_process(stopped.file, NULL, 0, &stopped.config, &error);
    if (status == KL_OK) {
        stopped.node = kl_config_node(stopped.config);
        status = work(cli, &stopped, &error);
    }
    if (status == KL_BUSY) {
        kl_cli_problem(cli, KL_EXIT_FAILED, "node %d is running: %s. Stop it first",
                       stopped.node->id, error.message);
    } else if (status != KL_OK) {
        kl_cli_problem(cli, KL_EXIT_FAILED, "%s", error.message);
    }
    kl_stopped_node_fini(&stopped);
    kl_config_release(stopped.config);
}
