/* Formats and parses the keys in the backup folder, loads its archives, and reads and writes its
 * owner. */
#include "format/folder.h"

#include <inttypes.h>

#define MAX_OWNER_BYTES 4096
/* Short, because a broker's start waits for the owner. */
#define OWNER_RETRY_MS 2000

struct kl_backup_folder kl_backup_folder_of(const struct kl_config *config,
                                            struct kl_objectstore *store)
{
    return (struct kl_backup_folder){ store, kl_config_text(config, KL_SET_BACKUP_FOLDER) };
}

const char *kl_backup_folder_key(struct kl_backup_folder folder, const char *name,
                                 struct kl_arena *arena)
{
    return kl_arena_format(arena, "%s%s/%s", kl_objectstore_key_prefix(folder.store), folder.name,
                           name)
        .data;
}

const char *kl_backup_key(struct kl_backup_folder folder, struct kl_backup_id id,
                          struct kl_arena *arena)
{
    const struct kl_str name =
        id.broker_id == KL_METADATA_BACKUP
            ? kl_arena_format(arena, "metadata/%" PRId64, id.time_ms)
            : kl_arena_format(arena, "offsets/%d/%" PRId64, id.broker_id, id.time_ms);
    return kl_backup_folder_key(folder, name.data, arena);
}

struct lister {
    size_t prefix_size;
    struct kl_backup_listing *listing;
};

static void add_object(void *arg, const struct kl_object_info *object)
{
    const struct lister *lister = arg;
    struct kl_str rest = kl_str_from(object->key + lister->prefix_size);
    lister->listing->has_plan |= kl_str_is(rest, KL_BACKUP_PLAN);
    struct kl_str kind;
    struct kl_str broker;
    int64_t broker_id = KL_METADATA_BACKUP;
    int64_t time_ms;
    kl_str_split(&rest, '/', &kind);
    const bool is_offsets = kl_str_is(kind, "offsets") && kl_str_split(&rest, '/', &broker) &&
                            kl_str_to_i64(broker, &broker_id) && broker_id >= 0 &&
                            broker_id <= INT32_MAX;
    if ((is_offsets || kl_str_is(kind, "metadata")) && kl_str_to_i64(rest, &time_ms) &&
        time_ms >= 0 && time_ms < INT64_MAX) {
        KL_VEC_PUSH(&lister->listing->backups,
                    (struct kl_backup_id){ (int32_t)broker_id, time_ms });
    }
}

static int compare_ids(const void *left, const void *right)
{
    const struct kl_backup_id *a = left;
    const struct kl_backup_id *b = right;
    if (a->broker_id != b->broker_id) {
        return a->broker_id < b->broker_id ? -1 : 1;
    }
    return (a->time_ms < b->time_ms) - (a->time_ms > b->time_ms);
}

enum kl_status kl_backup_list(struct kl_backup_folder folder, struct kl_arena *arena,
                              struct kl_backup_listing *listing, struct kl_error *error)
{
    *listing = (struct kl_backup_listing){ 0 };
    const char *prefix = kl_backup_folder_key(folder, "", arena);
    const enum kl_status status = kl_objectstore_list(
        folder.store, prefix, add_object, &(struct lister){ strlen(prefix), listing }, error);
    if (listing->backups.count > 0) {
        qsort(listing->backups.items, listing->backups.count, sizeof(struct kl_backup_id),
              compare_ids);
        kl_arena_on_fini(arena, free, listing->backups.items);
    }
    return status;
}

enum kl_status kl_backup_load(struct kl_backup_folder folder, const char *key,
                              struct kl_arena *arena, struct kl_loaded_archive *archive,
                              struct kl_error *error)
{
    struct kl_buf bytes = { 0 };
    enum kl_status status =
        kl_objectstore_get(folder.store, key, KL_ARCHIVE_MAX_BYTES, &bytes, error);
    kl_arena_on_fini(arena, free, bytes.data);
    archive->bytes = kl_buf_bytes(&bytes);
    if (status == KL_OK) {
        status = kl_archive_check(archive->bytes, arena, &archive->header, error);
        if (status != KL_OK) {
            kl_error_prefix(error, "cannot read the backup %s", key);
        }
    }
    return status;
}

enum kl_status kl_backup_load_metadata(struct kl_backup_folder folder,
                                       const struct kl_backup_listing *listing, int64_t until_ms,
                                       struct kl_arena *arena, struct kl_loaded_archive *archive,
                                       size_t *damaged_count, struct kl_error *error)
{
    enum kl_status status = kl_fail(error, KL_NOT_FOUND, "%s%s/ holds no backup",
                                    kl_objectstore_url(folder.store), folder.name);
    *damaged_count = 0;
    KL_EACH(id, listing->backups) {
        if (id->broker_id == KL_METADATA_BACKUP && id->time_ms <= until_ms &&
            (status == KL_NOT_FOUND || status == KL_CORRUPT)) {
            status =
                kl_backup_load(folder, kl_backup_key(folder, *id, arena), arena, archive, error);
            *damaged_count += status == KL_CORRUPT;
        }
    }
    return status;
}

enum kl_status kl_backup_get_owner(struct kl_backup_folder folder, struct kl_arena *arena,
                                   const char **cluster_id, struct kl_error *error)
{
    struct kl_object_op op = {
        .verb = KL_OBJECT_GET,
        .key = kl_backup_folder_key(folder, KL_BACKUP_OWNER, arena),
        .range = { .size = MAX_OWNER_BYTES, .is_whole_object = true },
        .retry_ms = OWNER_RETRY_MS,
    };
    const enum kl_status status = kl_objectstore_run(folder.store, &op);
    /* In a directory, the object is empty for a moment if two brokers put it at once. */
    const struct kl_str text = kl_str_trim(kl_buf_str(&op.data));
    *cluster_id = text.size > 0 ? kl_arena_str(arena, text).data : NULL;
    kl_object_op_fini(&op);
    return status == KL_OK || status == KL_NOT_FOUND
               ? KL_OK
               : kl_fail(error, status, "%s", op.error.message);
}

enum kl_status kl_backup_set_owner(struct kl_backup_folder folder, const char *cluster_id,
                                   struct kl_error *error)
{
    struct kl_arena scratch = { 0 };
    struct kl_object_op op = {
        .verb = KL_OBJECT_PUT,
        .key = kl_backup_folder_key(folder, KL_BACKUP_OWNER, &scratch),
        .source.bytes = kl_str_bytes(kl_arena_format(&scratch, "%s\n", cluster_id)),
        .retry_ms = OWNER_RETRY_MS,
        .ignores_read_only = true,
    };
    const enum kl_status status = kl_objectstore_run(folder.store, &op);
    kl_arena_fini(&scratch);
    return status == KL_OK ? KL_OK : kl_fail(error, status, "%s", op.error.message);
}

enum kl_status kl_backup_check_owner(struct kl_backup_folder folder, const char *cluster_id,
                                     struct kl_error *error)
{
    struct kl_arena scratch = { 0 };
    const char *owner = NULL;
    enum kl_status status = kl_backup_get_owner(folder, &scratch, &owner, error);
    if (status == KL_OK && !owner) {
        status = KL_NOT_FOUND;
    } else if (status == KL_OK && strcmp(owner, cluster_id) != 0) {
        status = kl_fail(error, KL_EXISTS,
                         "the store %s belongs to cluster %s, and this is cluster %s. Give this "
                         "cluster a prefix of its own or, to replace the other, run `klamm "
                         "restore` on empty directories",
                         kl_objectstore_url(folder.store), owner, cluster_id);
    }
    kl_arena_fini(&scratch);
    return status;
}

void kl_backup_require_owner(struct kl_backup_folder folder, const char *cluster_id)
{
    struct kl_arena scratch = { 0 };
    kl_objectstore_require_owner(
        folder.store, kl_backup_folder_key(folder, KL_BACKUP_OWNER, &scratch), cluster_id);
    kl_arena_fini(&scratch);
}
