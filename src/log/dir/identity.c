/* Opens and locks a log directory, and reads and writes its meta.properties and its clean-shutdown
 * marker. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "dir/internal.h"
#include "klamm/config/properties.h"

#define LOCK_FILE ".lock"
#define CLEAN_FILE ".kafka_cleanshutdown"
#define MAX_CLEAN_FILE_BYTES KL_KIB

static struct kl_str value_of(struct kl_properties properties, const char *key)
{
    const struct kl_property *property = kl_properties_find(properties, kl_str_from(key));
    return property ? property->value : KL_STR_NULL;
}

static enum kl_status parse_meta_properties(struct kl_log_dir *dir, const char *path,
                                            struct kl_properties properties, int32_t node_id,
                                            struct kl_error *error)
{
    const struct kl_str version = value_of(properties, "version");
    if (kl_str_is(version, "0")) {
        return kl_fail(error, KL_UNSUPPORTED,
                       "%s was written by a Kafka that used ZooKeeper; migrate it to KRaft first",
                       path);
    }
    const struct kl_str cluster_id = value_of(properties, "cluster.id");
    const struct kl_str dir_id = value_of(properties, "directory.id");
    int64_t owner;
    if (!kl_str_is(version, "1") || cluster_id.size == 0 ||
        !kl_str_to_i64(value_of(properties, "node.id"), &owner) ||
        (dir_id.data && !kl_uuid_parse(dir_id, &dir->id))) {
        return kl_fail(error, KL_INVALID,
                       "%s is damaged: it needs version=1, a cluster.id, a node.id and, if it has "
                       "one, a valid directory.id",
                       path);
    }
    if (owner != node_id) {
        return kl_fail(error, KL_INVALID, "%s belongs to node %" PRId64 ", but node.id is %" PRId32,
                       dir->path, owner, node_id);
    }
    dir->cluster_id = kl_strdup(cluster_id.data);
    dir->has_meta_properties = dir_id.data != NULL;
    return KL_OK;
}

static enum kl_status read_meta_properties(struct kl_log_dir *dir, int32_t node_id,
                                           struct kl_error *error)
{
    const struct kl_path path = kl_path_of("%s/" KL_META_FILE, dir->path);
    struct kl_arena arena = { 0 };
    struct kl_properties properties;
    enum kl_status status = kl_properties_read(path.text, &arena, &properties, error);
    if (status == KL_OK) {
        status = parse_meta_properties(dir, path.text, properties, node_id, error);
    } else if (status == KL_NOT_FOUND) {
        dir->is_new = true;
        status = KL_OK;
    }
    kl_arena_fini(&arena);
    if (status == KL_OK && !dir->has_meta_properties) {
        dir->id = kl_uuid_random();
    }
    return status;
}

enum kl_status kl_log_dir_peek_cluster_id(const char *path, int32_t node_id, struct kl_arena *arena,
                                          const char **cluster_id, struct kl_error *error)
{
    struct kl_log_dir dir = { .path = kl_strdup(path) };
    const enum kl_status status = read_meta_properties(&dir, node_id, error);
    *cluster_id = dir.cluster_id ? kl_arena_str(arena, kl_str_from(dir.cluster_id)).data : NULL;
    free(dir.cluster_id);
    free(dir.path);
    return status;
}

/* The marker is one line of JSON with a fixed layout. Old releases of Kafka leave the file
 * empty. */
static int64_t parse_broker_epoch(const char *text)
{
    const char *key = strstr(text, "\"brokerEpoch\"");
    const char *colon = key ? strchr(key, ':') : NULL;
    int64_t epoch;
    if (colon && kl_str_to_i64(kl_str_trim((struct kl_str){ colon + 1, strcspn(colon + 1, ",}") }),
                               &epoch)) {
        return epoch;
    }
    return -1;
}

static enum kl_status read_clean_marker(struct kl_log_dir *dir, struct kl_error *error)
{
    struct kl_buf text = { 0 };
    const enum kl_status status = kl_path_read(kl_path_of("%s/" CLEAN_FILE, dir->path).text,
                                               MAX_CLEAN_FILE_BYTES, &text, error);
    if (status == KL_OK) {
        kl_buf_append(&text, "", 1);
        dir->was_clean = true;
        dir->clean_broker_epoch = parse_broker_epoch((const char *)text.data);
    }
    kl_buf_fini(&text);
    return status == KL_NOT_FOUND ? KL_OK : status;
}

enum kl_status kl_log_dir_open(struct kl_log_dir *dir, int32_t node_id, struct kl_error *error)
{
    KL_TRY(kl_dir_create(dir->path, error));
    char *absolute = realpath(dir->path, NULL);
    if (!absolute) {
        return kl_fail_errno(error, errno, "cannot resolve %s", dir->path);
    }
    free(dir->path);
    dir->path = absolute;

    KL_TRY(kl_file_open(&dir->lock, kl_path_of("%s/" LOCK_FILE, dir->path).text, KL_FILE_CREATE,
                        error));
    const enum kl_status status = kl_file_lock(&dir->lock, error);
    if (status == KL_BUSY) {
        return kl_fail(error, KL_BUSY,
                       "the log directory %s is locked by another process, or is listed twice",
                       dir->path);
    }
    KL_TRY(status);
    struct stat lock;
    if (fstat(dir->lock.fd, &lock) != 0) {
        return kl_fail_errno(error, errno, "cannot examine the lock file of %s", dir->path);
    }
    dir->device = lock.st_dev;
    KL_TRY(read_meta_properties(dir, node_id, error));
    KL_TRY(kl_log_dir_read_usage(dir, error));
    return read_clean_marker(dir, error);
}

enum kl_status kl_log_dir_write_meta_properties(struct kl_log_dir *dir, const char *cluster_id,
                                                int32_t node_id, struct kl_error *error)
{
    if (dir->has_meta_properties || atomic_load(&dir->is_offline)) {
        return KL_OK;
    }
    struct kl_buf text = { 0 };
    kl_buf_printf(&text, "version=1\ncluster.id=%s\nnode.id=%" PRId32 "\ndirectory.id=%s\n",
                  cluster_id, node_id, kl_uuid_format(dir->id).text);
    enum kl_status status =
        kl_path_replace(kl_path_of("%s/" KL_META_FILE, dir->path).text, kl_buf_bytes(&text), error);
    kl_buf_fini(&text);
    /* The directory may have just been created, so sync its parent too, if the parent is
     * readable. */
    if (status == KL_OK && dir->is_new) {
        status = kl_dir_sync(kl_path_of("%s/..", dir->path).text, error);
        status = status == KL_DENIED ? KL_OK : status;
    }
    dir->has_meta_properties = status == KL_OK;
    if (status == KL_OK && !dir->cluster_id) {
        dir->cluster_id = kl_strdup(cluster_id);
    }
    return status;
}

enum kl_status kl_log_dir_mark_clean(struct kl_log_dir *dir, int64_t broker_epoch,
                                     struct kl_error *error)
{
    struct kl_buf text = { 0 };
    kl_buf_printf(&text, "{\"version\":0,\"brokerEpoch\":%" PRId64 "}", broker_epoch);
    const enum kl_status status =
        kl_path_replace(kl_path_of("%s/" CLEAN_FILE, dir->path).text, kl_buf_bytes(&text), error);
    kl_buf_fini(&text);
    return status;
}

enum kl_status kl_log_dir_mark_in_use(struct kl_log_dir *dir, struct kl_error *error)
{
    KL_TRY(kl_log_dir_write_usage(dir, error));
    if (!dir->was_clean) {
        return KL_OK;
    }
    KL_TRY(kl_path_remove(kl_path_of("%s/" CLEAN_FILE, dir->path).text, error));
    return kl_dir_sync(dir->path, error);
}
