/* Detects that a log directory is a copy, using KL_DIR_LAST_OWNER_FILE. A copy has the same
 * directory id as its original, so the id shows neither that the data is current nor that the
 * broker that used the original has stopped. */
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <sys/stat.h>

#include "dir/internal.h"
#include "klamm/base/logging.h"
#include "klamm/config/properties.h"
#include "manager/manager.h"

#define BOOT_ID_FILE "/proc/sys/kernel/random/boot_id"

/* The creation time of meta.properties, or 0 if the file system does not record it. File copy tools
 * cannot preserve creation times, so a changed time reveals a copy. */
static int64_t meta_properties_created_ns(const struct kl_log_dir *dir)
{
    struct statx info;
    const struct kl_path path = kl_path_of("%s/" KL_META_FILE, dir->path);
    if (statx(AT_FDCWD, path.text, 0, STATX_BTIME, &info) != 0 || !(info.stx_mask & STATX_BTIME)) {
        return 0;
    }
    return info.stx_btime.tv_sec * 1000000000 + info.stx_btime.tv_nsec;
}

static struct kl_str value_of(struct kl_properties properties, const char *key)
{
    const struct kl_property *property = kl_properties_find(properties, kl_str_from(key));
    return property ? property->value : KL_STR("");
}

static bool parse_usage(struct kl_properties properties, struct kl_dir_usage *usage)
{
    usage->may_be_mount_point = kl_str_is(value_of(properties, "may.be.mount.point"), "true");
    return kl_str_to_i64(value_of(properties, "identity.created.ns"), &usage->created_ns) &&
           kl_str_to_i64(value_of(properties, "replaced.broker.epoch"), &usage->replaced_epoch) &&
           kl_uuid_parse(value_of(properties, "incarnation.id"), &usage->incarnation_id) &&
           kl_uuid_parse(value_of(properties, "previous.incarnation.id"), &usage->previous_id);
}

enum kl_status kl_log_dir_read_usage(struct kl_log_dir *dir, struct kl_error *error)
{
    const struct kl_path path = kl_path_of("%s/" KL_DIR_LAST_OWNER_FILE, dir->path);
    struct kl_arena arena = { 0 };
    struct kl_properties properties;
    const enum kl_status status = kl_properties_read(path.text, &arena, &properties, error);
    dir->has_usage = status == KL_OK && parse_usage(properties, &dir->usage);
    kl_arena_fini(&arena);
    if (status == KL_IO || status == KL_DENIED) {
        return status;
    }
    if (!dir->has_usage && status != KL_NOT_FOUND) {
        KL_WARN(STORAGE, "%s is damaged, and will be written again", path.text);
    }
    const int64_t created_ns = meta_properties_created_ns(dir);
    dir->is_copy = dir->has_usage && dir->usage.created_ns != 0 && created_ns != 0 &&
                   dir->usage.created_ns != created_ns;
    return KL_OK;
}

enum kl_status kl_log_dir_write_usage(struct kl_log_dir *dir, struct kl_error *error)
{
    if (!dir->has_next_usage) {
        return KL_OK;
    }
    dir->has_next_usage = false;
    const struct kl_dir_usage *usage = &dir->next_usage;
    struct kl_buf text = { 0 };
    kl_buf_printf(&text,
                  "identity.created.ns=%" PRId64 "\nreplaced.broker.epoch=%" PRId64
                  "\nincarnation.id=%s\nprevious.incarnation.id=%s\nmay.be.mount.point=%s\n",
                  meta_properties_created_ns(dir), usage->replaced_epoch,
                  kl_uuid_format(usage->incarnation_id).text,
                  kl_uuid_format(usage->previous_id).text,
                  usage->may_be_mount_point ? "true" : "false");
    const struct kl_path path = kl_path_of("%s/" KL_DIR_LAST_OWNER_FILE, dir->path);
    const enum kl_status status = kl_path_replace(path.text, kl_buf_bytes(&text), error);
    kl_buf_fini(&text);
    if (status != KL_NO_SPACE) {
        return status;
    }
    /* A broker must be able to start on a full disk. Delete the file, because its old contents
     * would later make the directory look like an outdated copy. */
    KL_TRY(kl_path_remove(path.text, error));
    return kl_dir_sync(dir->path, error);
}

/* A process that registers a second time changes only the last byte of its incarnation id. */
static bool is_same_process(struct kl_uuid a, struct kl_uuid b)
{
    return memcmp(a.bytes, b.bytes, sizeof(a.bytes) - 1) == 0;
}

enum kl_dir_age kl_log_manager_dir_age(const struct kl_log_manager *manager, size_t dir_index,
                                       int64_t broker_epoch, struct kl_uuid incarnation_id)
{
    const struct kl_log_dir *dir = kl_log_manager_dir_at(manager, dir_index);
    if (!dir->has_usage || dir->clean_broker_epoch == broker_epoch) {
        return KL_DIR_CURRENT;
    }
    if (broker_epoch > dir->usage.replaced_epoch &&
        !is_same_process(incarnation_id, dir->usage.incarnation_id) &&
        !is_same_process(incarnation_id, dir->usage.previous_id)) {
        return KL_DIR_FROM_EARLIER_RUN;
    }
    return dir->is_copy ? KL_DIR_COPIED_IN_USE : KL_DIR_CURRENT;
}

void kl_log_manager_defer_usage(struct kl_log_manager *manager, size_t dir_index)
{
    kl_log_manager_dir_at(manager, dir_index)->defers_usage = true;
}

void kl_log_manager_note_replacement(struct kl_log_manager *manager, size_t dir_index)
{
    kl_log_manager_dir_at(manager, dir_index)->is_replacement = true;
}

/* Whether dir is on the file system of the deepest directory that contains both it and other. */
static bool is_on_common_file_system(const struct kl_log_dir *dir, const struct kl_log_dir *other)
{
    int common_size = 1;
    for (int i = 0; dir->path[i] != '\0' && dir->path[i] == other->path[i]; i++) {
        common_size = dir->path[i] == '/' ? i + 1 : common_size;
    }
    struct stat own;
    struct stat common;
    return stat(dir->path, &own) == 0 &&
           stat(kl_path_of("%.*s", common_size, dir->path).text, &common) == 0 &&
           own.st_dev == common.st_dev;
}

/* Whether the directory may be the empty mount point of a missing disk. An empty mount point is on
 * its parent's file system, whereas a replacement disk has a file system of its own. */
static bool may_be_mount_point(const struct kl_log_dir *dir)
{
    const bool is_unused_replacement = dir->is_replacement && !dir->has_usage && !dir->was_clean;
    if (!is_unused_replacement && !dir->usage.may_be_mount_point) {
        return false;
    }
    for (size_t i = 0; i < kl_log_manager_dir_count(dir->manager); i++) {
        const struct kl_log_dir *other = kl_log_manager_dir_at(dir->manager, i);
        if (other != dir && other->holds_partitions && !other->is_new &&
            is_on_common_file_system(dir, other)) {
            KL_WARN(STORAGE,
                    "%s took the place of a missing log directory, and has no file system of its "
                    "own, so new partitions avoid it. Mount its disk; or, if it needs none, stop "
                    "the broker and remove " KL_DIR_LAST_OWNER_FILE " from it",
                    dir->path);
            return true;
        }
    }
    return false;
}

void kl_log_manager_record_usage(struct kl_log_manager *manager, struct kl_uuid incarnation_id,
                                 int64_t replaced_epoch)
{
    for (size_t i = 0; i < kl_log_manager_dir_count(manager); i++) {
        struct kl_log_dir *dir = kl_log_manager_dir_at(manager, i);
        if (atomic_load(&dir->is_offline)) {
            continue;
        }
        dir->has_next_usage = true;
        dir->next_usage = (struct kl_dir_usage){
            .replaced_epoch = replaced_epoch,
            .incarnation_id = incarnation_id,
            .previous_id = dir->usage.incarnation_id,
            .may_be_mount_point = may_be_mount_point(dir),
        };
        struct kl_error error;
        if (!dir->defers_usage && kl_log_dir_write_usage(dir, &error) != KL_OK) {
            kl_log_dir_report(dir, KL_IO, &error);
        }
    }
}

static bool read_boot_id(struct kl_buf *text)
{
    return kl_path_read(BOOT_ID_FILE, KL_KIB, text, NULL) == KL_OK && text->size > 0;
}

void kl_log_manager_lock_fingerprint(const struct kl_log_manager *manager, uint8_t *fingerprint,
                                     size_t size)
{
    KL_ASSERT(size <= SHA256_DIGEST_LENGTH);
    const struct kl_log_dir *dir = kl_log_manager_metadata_log_dir(manager);
    struct stat lock;
    struct kl_buf text = { 0 };
    if (fstat(dir->lock.fd, &lock) == 0 && read_boot_id(&text)) {
        kl_buf_printf(&text, "%ju %ju", (uintmax_t)lock.st_dev, (uintmax_t)lock.st_ino);
        uint8_t digest[SHA256_DIGEST_LENGTH];
        memcpy(fingerprint, SHA256(text.data, text.size, digest), size);
    }
    kl_buf_fini(&text);
}
