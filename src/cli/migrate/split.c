/* The steps of a split and of a merge, in an order that is safe to interrupt. */
#include "migrate/split.h"

#include "klamm/quorum/handover.h"

#define MAX_COPIED_BYTES (16 * KL_MIB)

#define PLACEHOLDER_TEXT                                                                          \
    "`klamm migrate split` has split this node into a controller and a broker. This file stops\n" \
    "the combined node from starting. Do not delete it; `klamm migrate merge` does that.\n"

static const char *log_in(const struct kl_split *split, const char *dir)
{
    return kl_stopped_node_path(split->stopped, dir, KL_METADATA_LOG_NAME);
}

static bool is_directory(const char *path)
{
    struct kl_path_info info;
    return kl_path_stat(path, &info, NULL) == KL_OK && info.is_directory;
}

static bool is_same_directory(const char *a, const char *b)
{
    char *real_a = realpath(a, NULL);
    char *real_b = realpath(b, NULL);
    const bool is_same = real_a && real_b && strcmp(real_a, real_b) == 0;
    free(real_a);
    free(real_b);
    return is_same;
}

static void choose_dirs(struct kl_split *split)
{
    const struct kl_node_config *node = split->stopped->node;
    KL_EACH(dir, node->log_dirs) {
        split->moves_log |= is_same_directory(*dir, node->metadata_log_dir);
    }
    split->broker_dir = split->moves_log ? node->metadata_log_dir : node->log_dirs.items[0];
    split->controller_dir = split->moves_log
                                ? kl_stopped_node_path(split->stopped, node->metadata_log_dir,
                                                       KL_SPLIT_CONTROLLER_DIR_NAME)
                                : node->metadata_log_dir;
}

/* The broker always holds broker_dir, so its other directories need no lock, and may have
 * failed. */
static enum kl_status lock_and_find_log(struct kl_split *split, struct kl_error *error)
{
    enum kl_status status = kl_stopped_node_lock(split->stopped, split->broker_dir, error);
    if (status == KL_OK) {
        status = kl_stopped_node_lock(split->stopped, split->controller_dir, error);
    }
    if (status != KL_OK) {
        return status;
    }
    const bool is_in_broker_dir = is_directory(log_in(split, split->broker_dir));
    const bool is_in_controller_dir = is_directory(log_in(split, split->controller_dir));
    if (is_in_broker_dir && is_in_controller_dir) {
        return kl_fail(error, KL_EXISTS,
                       "both %s and %s hold a metadata log. Move away the one that the controller "
                       "did not use",
                       split->broker_dir, split->controller_dir);
    }
    if (!is_in_controller_dir && !(is_in_broker_dir && split->moves_log)) {
        return kl_fail(error, KL_NOT_FOUND, "%s holds no metadata log",
                       split->stopped->node->metadata_log_dir);
    }
    split->is_split =
        split->moves_log ? is_in_controller_dir : kl_handover_has_placeholder(split->broker_dir);
    return KL_OK;
}

enum kl_status kl_split_open(struct kl_split *split, struct kl_stopped_node *stopped,
                             struct kl_error *error)
{
    const struct kl_node_config *node = stopped->node;
    *split = (struct kl_split){ .stopped = stopped };
    if (!node->is_broker || !node->is_controller) {
        return kl_fail(error, KL_INVALID,
                       "%s is only a %s's file. Give the file of a combined node, which has "
                       "process.roles=broker,controller",
                       stopped->file, node->is_broker ? "broker" : "controller");
    }
    if (!node->controller_listener_name) {
        return kl_fail(error, KL_INVALID,
                       "%s has no controller listener, through which a broker could reach the "
                       "controller. A single node needs no split: stop it and start the other kind",
                       stopped->file);
    }
    choose_dirs(split);
    enum kl_status status = kl_role_file_init(&split->files[KL_ROLE_CONTROLLER], stopped,
                                              KL_ROLE_CONTROLLER, split->controller_dir, error);
    if (status == KL_OK) {
        status = kl_role_file_init(&split->files[KL_ROLE_BROKER], stopped, KL_ROLE_BROKER,
                                   split->broker_dir, error);
    }
    if (status == KL_OK) {
        status = kl_stopped_node_identify(stopped, error);
    }
    return status == KL_OK ? lock_and_find_log(split, error) : status;
}

const char *kl_split_metadata_dir(const struct kl_split *split)
{
    return split->is_split ? split->controller_dir : split->stopped->node->metadata_log_dir;
}

static enum kl_status write_placeholder(const struct kl_split *split, const char *dir,
                                        struct kl_error *error)
{
    return kl_handover_has_placeholder(dir)
               ? KL_OK
               : kl_path_replace(log_in(split, dir), kl_str_bytes(KL_STR(PLACEHOLDER_TEXT)), error);
}

static enum kl_status copy_to_controller_dir(const struct kl_split *split, const char *name,
                                             struct kl_error *error)
{
    struct kl_buf contents = { 0 };
    enum kl_status status =
        kl_path_read(kl_stopped_node_path(split->stopped, split->broker_dir, name),
                     MAX_COPIED_BYTES, &contents, error);
    if (status == KL_OK) {
        status = kl_path_replace(kl_stopped_node_path(split->stopped, split->controller_dir, name),
                                 kl_buf_bytes(&contents), error);
    }
    kl_buf_fini(&contents);
    return status;
}

static enum kl_status prepare_controller_dir(const struct kl_split *split, struct kl_error *error)
{
    enum kl_status status = kl_dir_create(split->controller_dir, error);
    if (status == KL_OK) {
        status = write_placeholder(split, split->controller_dir, error);
    }
    if (status == KL_OK) {
        status = copy_to_controller_dir(split, "meta.properties", error);
    }
    if (status == KL_OK) {
        /* Only Kafka's format tool writes this one. */
        status = copy_to_controller_dir(split, "bootstrap.checkpoint", error);
        status = status == KL_NOT_FOUND ? KL_OK : status;
    }
    return status == KL_OK ? kl_dir_sync(split->broker_dir, error) : status;
}

static enum kl_status change_role_files(struct kl_split *split,
                                        enum kl_status (*change)(struct kl_role_file *,
                                                                 const struct kl_stopped_node *,
                                                                 struct kl_error *),
                                        struct kl_error *error)
{
    enum kl_status status = KL_OK;
    kl_stopped_node_act_as_caller();
    for (size_t i = 0; status == KL_OK && i < KL_ROLE_COUNT; i++) {
        status = change(&split->files[i], split->stopped, error);
    }
    const enum kl_status switched =
        kl_stopped_node_act_as_owner(split->stopped, status == KL_OK ? error : NULL);
    return status == KL_OK ? switched : status;
}

/* The one step that decides whether the node is split. */
static enum kl_status toggle(struct kl_split *split, struct kl_error *error)
{
    enum kl_status status;
    if (split->moves_log) {
        status = kl_path_exchange(log_in(split, split->broker_dir),
                                  log_in(split, split->controller_dir), error);
    } else if (split->is_split) {
        status = kl_path_remove(log_in(split, split->broker_dir), error);
    } else {
        status = write_placeholder(split, split->broker_dir, error);
    }
    split->is_split ^= status == KL_OK;
    return status;
}

static enum kl_status sync_dirs(const struct kl_split *split, struct kl_error *error)
{
    const enum kl_status status = kl_dir_sync(split->broker_dir, error);
    return status == KL_OK && is_directory(split->controller_dir)
               ? kl_dir_sync(split->controller_dir, error)
               : status;
}

/* The files go first, because FILE.controller would start an empty voter once the placeholder in
 * its directory is gone. */
static enum kl_status remove_split_files(struct kl_split *split, struct kl_error *error)
{
    enum kl_status status = change_role_files(split, kl_role_file_retire, error);
    if (status == KL_OK) {
        /* If the log stays in place, only an unfinished placeholder can be left. */
        status = kl_path_remove(split->moves_log
                                    ? split->controller_dir
                                    : kl_stopped_node_path(split->stopped, split->broker_dir,
                                                           KL_METADATA_LOG_NAME ".tmp"),
                                error);
    }
    return status == KL_OK ? kl_dir_sync(split->broker_dir, error) : status;
}

static enum kl_status check_role_files(const struct kl_split *split, struct kl_error *error)
{
    enum kl_status status = KL_OK;
    kl_stopped_node_act_as_caller();
    for (size_t i = 0; status == KL_OK && i < KL_ROLE_COUNT; i++) {
        const struct kl_role_file *file = &split->files[i];
        status = file->state == KL_ROLE_FILE_DIFFERENT && !split->is_split
                     ? kl_fail(error, KL_EXISTS, "%s exists already. Move it away", file->path)
                     : kl_role_file_check(file, error);
    }
    return status == KL_OK ? kl_stopped_node_act_as_owner(split->stopped, error) : status;
}

static enum kl_status make_split(struct kl_split *split, struct kl_error *error)
{
    enum kl_status status = split->moves_log ? prepare_controller_dir(split, error) : KL_OK;
    if (status == KL_OK) {
        status = change_role_files(split, kl_role_file_write, error);
    }
    if (status == KL_OK) {
        status = toggle(split, error);
    }
    struct kl_error ignored;
    if (status != KL_OK && !kl_handover_has_placeholder(split->broker_dir) &&
        remove_split_files(split, &ignored) != KL_OK) {
        kl_error_prefix(error, "the node is still combined, and `klamm migrate merge` removes what "
                               "this attempt left");
    }
    return status;
}

enum kl_status kl_split_apply(struct kl_split *split, struct kl_error *error)
{
    enum kl_status status = check_role_files(split, error);
    if (status == KL_OK) {
        status = split->is_split ? change_role_files(split, kl_role_file_write, error)
                                 : make_split(split, error);
    }
    if (status == KL_OK) {
        status = write_placeholder(split, split->broker_dir, error); /* If it was deleted. */
    }
    return status == KL_OK ? sync_dirs(split, error) : status;
}

enum kl_status kl_split_undo(struct kl_split *split, struct kl_error *error)
{
    enum kl_status status = KL_OK;
    if (split->is_split) {
        status = write_placeholder(split, split->broker_dir, error); /* If it was deleted. */
        status = status == KL_OK ? toggle(split, error) : status;
    }
    if (status == KL_OK) {
        status = sync_dirs(split, error);
    }
    return status == KL_OK ? remove_split_files(split, error) : status;
}
