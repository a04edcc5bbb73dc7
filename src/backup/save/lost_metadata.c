/* Compares the newest backup of the metadata with the cluster's current image. */
#include "save/lost_metadata.h"

#include "format/metadata.h"

static bool is_on_known_directory(const struct kl_partition_image *saved,
                                  const struct kl_image *image)
{
    KL_EACH(id, saved->replicas) {
        const struct kl_node_image *broker = kl_image_broker(image, *id);
        for (size_t i = 0; broker && i < broker->directories.count; i++) {
            if (kl_uuid_equal(broker->directories.items[i],
                              kl_partition_image_directory(saved, *id))) {
                return true;
            }
        }
    }
    return false;
}

/* The directories matter if every topic has been deleted since the backup. */
static bool is_same_cluster(const struct kl_image *saved, const struct kl_image *image)
{
    KL_TREE_EACH(struct kl_topic_image, topic, &saved->topics) {
        if (kl_image_topic_by_id(image, topic->id)) {
            return true;
        }
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            if (is_on_known_directory(partition, image)) {
                return true;
            }
        }
    }
    return saved->topics.count == 0;
}

/* Leaves *saved NULL if the newest backup is another cluster's, as it is after a restore. */
static enum kl_status load_image(struct kl_backup_folder folder, const char *cluster_id,
                                 struct kl_arena *scratch, const struct kl_image **saved,
                                 struct kl_error *error)
{
    struct kl_backup_listing listing;
    struct kl_loaded_archive archive;
    size_t damaged_count;
    KL_TRY(kl_backup_list(folder, scratch, &listing, error));
    KL_TRY(kl_backup_load_metadata(folder, &listing, INT64_MAX, scratch, &archive, &damaged_count,
                                   error));
    const struct kl_image_reading reading = { .skips_secrets = true };
    return kl_str_is(archive.header.cluster_id, cluster_id)
               ? kl_backup_read_image(archive.bytes, &reading, saved, error)
               : KL_OK;
}

enum kl_status kl_backup_check_for_lost_metadata(struct kl_backup_folder folder,
                                                 const char *cluster_id,
                                                 const struct kl_image *image,
                                                 struct kl_error *error)
{
    struct kl_arena scratch = { 0 };
    const struct kl_image *saved = NULL;
    const enum kl_status status = load_image(folder, cluster_id, &scratch, &saved, error);
    kl_arena_fini(&scratch);
    if (!saved) {
        /* Backups that cannot be read must not keep the cluster from saving new ones. */
        const bool is_unreadable = status == KL_NOT_FOUND || status == KL_CORRUPT ||
                                   status == KL_UNSUPPORTED || status == KL_INVALID;
        return is_unreadable ? KL_OK : status;
    }
    const bool is_same = is_same_cluster(saved, image);
    kl_image_release(saved);
    return is_same
               ? KL_OK
               : kl_fail(error, KL_EXISTS,
                         "the store %s holds the backup of an earlier cluster with this id, %s, "
                         "whose topics and disks this one lacks. To get them back, run `klamm "
                         "restore` on empty directories. Otherwise give this cluster a prefix "
                         "of its own",
                         kl_objectstore_url(folder.store), cluster_id);
}
