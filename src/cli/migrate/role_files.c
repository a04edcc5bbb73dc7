/* Generates, checks, writes and deletes the properties files of a split node. */
#include "migrate/role_files.h"

#include <errno.h>
#include <libgen.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "klamm/base/address.h"

#define MAX_FILE_BYTES (16 * KL_MIB)
#define ALL_PERMISSIONS (S_IRWXU | S_IRWXG | S_IRWXO)

static const char *const role_names[KL_ROLE_COUNT] = { "controller", "broker" };

/* The keys that are left out of the copy of FILE, and the lines that are added at its end. */
struct edit {
    struct kl_arena *arena;
    KL_VEC(struct kl_str) removed;
    struct kl_buf added;
};

static void unset(struct edit *edit, const char *key)
{
    KL_VEC_PUSH(&edit->removed, kl_str_from(key));
}

static void set(struct edit *edit, const char *key, const char *value)
{
    unset(edit, key);
    kl_properties_append(&edit->added, key, kl_str_from(value));
}

static const char *join(struct edit *edit, const char *list, const char *item)
{
    return list ? kl_arena_format(edit->arena, "%s,%s", list, item).data
                : kl_arena_str(edit->arena, kl_str_from(item)).data;
}

/* Keeps only the role's entries in a list of listeners. */
static void filter_listeners(struct edit *edit, const struct kl_config *config, enum kl_setting id,
                             enum kl_role role)
{
    const char *kept = NULL;
    KL_EACH(entry, kl_config_value(config, id)->list) {
        const struct kl_str name = { entry->data, strcspn(entry->data, ":") };
        const struct kl_listener_config *listener =
            kl_node_listener(kl_config_node(config), kl_arena_str(edit->arena, name).data);
        if (listener && listener->is_controller == (role == KL_ROLE_CONTROLLER)) {
            kept = join(edit, kept, entry->data);
        }
    }
    if (kept) {
        set(edit, kl_setting_row(id)->name, kept);
    } else {
        unset(edit, kl_setting_row(id)->name);
    }
}

static void edit_for_controller(struct edit *edit, const char *metadata_dir)
{
    set(edit, "log.dirs", metadata_dir);
    unset(edit, "log.dir");
    unset(edit, "metadata.log.dir");
    unset(edit, "cordoned.log.dirs");
    unset(edit, "klamm.http.listener"); /* The broker has that port. */
}

/* A broker must not be in controller.quorum.voters, so it gets the voters' addresses alone. */
static void edit_for_broker(struct edit *edit, const struct kl_config *config,
                            const char *metadata_dir)
{
    const struct kl_node_config *node = kl_config_node(config);
    if (strcmp(metadata_dir, node->metadata_log_dir) != 0) {
        unset(edit, "metadata.log.dir");
    }
    unset(edit, "controller.quorum.voters");
    if (kl_config_list(config, KL_SET_CONTROLLER_QUORUM_VOTERS).count == 0 &&
        kl_config_list(config, KL_SET_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS).count > 0) {
        return;
    }
    const char *servers = NULL;
    KL_EACH(voter, node->voters) {
        char text[KL_ENDPOINT_TEXT_SIZE];
        servers =
            join(edit, servers, kl_endpoint_format(voter->address.host, voter->address.port, text));
    }
    set(edit, "controller.quorum.bootstrap.servers", servers);
}

static enum kl_status generate(struct kl_role_file *file, const struct kl_stopped_node *stopped,
                               struct kl_bytes original, struct kl_error *error)
{
    struct edit edit = { .arena = stopped->arena };
    set(&edit, "process.roles", role_names[file->role]);
    filter_listeners(&edit, stopped->config, KL_SET_LISTENERS, file->role);
    filter_listeners(&edit, stopped->config, KL_SET_ADVERTISED_LISTENERS, file->role);
    unset(&edit, "early.start.listeners");
    if (file->role == KL_ROLE_CONTROLLER) {
        edit_for_controller(&edit, file->metadata_dir);
    } else {
        edit_for_broker(&edit, stopped->config, file->metadata_dir);
    }
    struct kl_buf text = { 0 };
    const enum kl_status status =
        kl_properties_copy_without(original, edit.removed.items, edit.removed.count, &text, error);

    /* The empty line ends an entry that FILE leaves open with a backslash. */
    kl_buf_printf(&text, "\n\n# Set by `klamm migrate split`:\n");
    kl_buf_append_str(&text, kl_buf_str(&edit.added));
    file->text = kl_str_bytes(kl_arena_str(stopped->arena, kl_buf_str(&text)));
    kl_buf_fini(&text);
    kl_buf_fini(&edit.added);
    KL_VEC_FINI(&edit.removed);
    return status;
}

enum kl_status kl_role_file_init(struct kl_role_file *file, const struct kl_stopped_node *stopped,
                                 enum kl_role role, const char *metadata_dir,
                                 struct kl_error *error)
{
    *file = (struct kl_role_file){
        .role = role,
        .path = kl_arena_format(stopped->arena, "%s.%s", stopped->file, role_names[role]).data,
        .metadata_dir = metadata_dir,
    };
    struct kl_buf contents = { 0 };
    enum kl_status status = kl_path_read(stopped->file, MAX_FILE_BYTES, &contents, error);
    if (status == KL_OK) {
        status = generate(file, stopped, kl_buf_bytes(&contents), error);
    }
    if (status == KL_OK) {
        contents.size = 0;
        status = kl_path_read(file->path, MAX_FILE_BYTES, &contents, error);
        if (status == KL_OK) {
            file->state = kl_bytes_equal(kl_buf_bytes(&contents), file->text)
                              ? KL_ROLE_FILE_AS_GENERATED
                              : KL_ROLE_FILE_DIFFERENT;
        }
        status = status == KL_NOT_FOUND ? KL_OK : status;
    }
    kl_buf_fini(&contents);
    return status;
}

static enum kl_status check_role(const struct kl_role_file *file, const struct kl_config *config,
                                 struct kl_error *error)
{
    const struct kl_node_config *node = kl_config_node(config);
    if (node->is_broker != (file->role == KL_ROLE_BROKER) ||
        node->is_broker == node->is_controller ||
        strcmp(node->metadata_log_dir, file->metadata_dir) != 0) {
        return kl_fail(error, KL_INVALID, "the environment overrides its role or its directories");
    }
    return KL_OK;
}

/* The text is loaded from memory, so that a refusal writes nothing. */
enum kl_status kl_role_file_check(const struct kl_role_file *file, struct kl_error *error)
{
    const int fd = memfd_create("properties", MFD_CLOEXEC);
    if (fd < 0) {
        return kl_fail_errno(error, errno, "cannot check %s", file->path);
    }
    struct kl_file memory = { fd, kl_format("/proc/self/fd/%d", fd) };
    struct kl_config *config = NULL;
    enum kl_status status = kl_file_write(&memory, 0, file->text.data, file->text.size, error);
    if (status == KL_OK) {
        status = kl_config_load_for_process(memory.path, NULL, 0, &config, error);
    }
    if (status == KL_OK) {
        status = check_role(file, config, error);
    }
    if (status != KL_OK) {
        kl_error_prefix(error,
                        "%s would not start a %s. Move the roles, listeners, directories and "
                        "voters from KAFKA_* variables into the file",
                        file->path, role_names[file->role]);
    }
    kl_config_release(config);
    kl_file_close(&memory);
    return status;
}

enum kl_status kl_role_file_write(struct kl_role_file *file, const struct kl_stopped_node *stopped,
                                  struct kl_error *error)
{
    struct stat original;
    if (file->state == KL_ROLE_FILE_DIFFERENT) {
        return KL_OK;
    }
    if (stat(stopped->file, &original) != 0) {
        return kl_fail_errno(error, errno, "cannot examine %s", stopped->file);
    }
    const mode_t mask = umask(S_IRWXG | S_IRWXO);
    const enum kl_status status = kl_path_replace(file->path, file->text, error);
    umask(mask);
    if (status != KL_OK) {
        return status;
    }
    file->state = KL_ROLE_FILE_AS_GENERATED;

    /* A caller other than root keeps the file, and may be unable to give it FILE's group. The
     * permissions of that group must then not go to another. */
    const uid_t owner = getuid() == 0 ? original.st_uid : getuid();
    const bool has_group = chown(file->path, owner, original.st_gid) == 0;
    if (chmod(file->path, original.st_mode & ALL_PERMISSIONS & ~(has_group ? 0U : S_IRWXG)) != 0) {
        return kl_fail_errno(error, errno, "cannot set the permissions of %s", file->path);
    }
    return KL_OK;
}

enum kl_status kl_role_file_retire(struct kl_role_file *file, const struct kl_stopped_node *stopped,
                                   struct kl_error *error)
{
    enum kl_status status = KL_OK;
    if (file->state == KL_ROLE_FILE_DIFFERENT) {
        file->kept_as = kl_arena_format(stopped->arena, "%s.old", file->path).data;
        status = kl_path_rename(file->path, file->kept_as, error);
    } else if (file->state == KL_ROLE_FILE_AS_GENERATED) {
        status = kl_path_remove(file->path, error);
    }
    if (status == KL_OK) {
        /* An interrupted split may have left it. */
        status = kl_path_remove(kl_arena_format(stopped->arena, "%s.tmp", file->path).data, error);
    }
    char *path = kl_strdup(file->path);
    status = status == KL_OK ? kl_dir_sync(dirname(path), error) : status;
    free(path);
    return status;
}
