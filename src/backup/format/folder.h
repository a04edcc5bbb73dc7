/* Names, lists and loads the objects in the store's backup folder:
 *
 *     owner                    the id of the cluster that may write to the store
 *     metadata/TIME            topics, settings, ACLs, quotas and secrets
 *     offsets/BROKER/TIME      the groups and partitions that one broker led
 *     restore-plan             from `klamm restore`, until the new cluster's first backup
 *
 * Threads: any but a loop. */
#pragma once

#include "format/archive.h"
#include "klamm/objectstore/objectstore.h"

#define KL_BACKUP_OWNER "owner"
#define KL_BACKUP_PLAN "restore-plan"

/* The broker id that stands for the metadata, in place of one broker's offsets. */
#define KL_METADATA_BACKUP (-1)

struct kl_backup_folder {
    struct kl_objectstore *store;
    const char *name;
};

struct kl_backup_folder kl_backup_folder_of(const struct kl_config *config,
                                            struct kl_objectstore *store);

/* The whole key of an object in the folder, in arena. */
const char *kl_backup_folder_key(struct kl_backup_folder folder, const char *name,
                                 struct kl_arena *arena);

struct kl_backup_id {
    int32_t broker_id;
    int64_t time_ms;
};

const char *kl_backup_key(struct kl_backup_folder folder, struct kl_backup_id id,
                          struct kl_arena *arena);

struct kl_backup_listing {
    KL_VEC(struct kl_backup_id) backups; /* By broker id, and then from the newest to the oldest. */
    bool has_plan;
};

/* The listing lasts as long as arena. */
KL_MUST_USE enum kl_status kl_backup_list(struct kl_backup_folder folder, struct kl_arena *arena,
                                          struct kl_backup_listing *listing,
                                          struct kl_error *error);

/* An archive that has been loaded and checked. */
struct kl_loaded_archive {
    struct kl_bytes bytes;
    struct kl_backup_header header;
};

/* KL_CORRUPT if the object is damaged. The archive lasts as long as arena. */
KL_MUST_USE enum kl_status kl_backup_load(struct kl_backup_folder folder, const char *key,
                                          struct kl_arena *arena, struct kl_loaded_archive *archive,
                                          struct kl_error *error);

/* Loads the newest backup of the metadata that is not damaged and not from after until_ms, and
 * counts the damaged ones that it passes over. KL_NOT_FOUND if there is none. */
KL_MUST_USE enum kl_status kl_backup_load_metadata(struct kl_backup_folder folder,
                                                   const struct kl_backup_listing *listing,
                                                   int64_t until_ms, struct kl_arena *arena,
                                                   struct kl_loaded_archive *archive,
                                                   size_t *damaged_count, struct kl_error *error);

/* Gives the owner's cluster id, in arena, or NULL if the store has no owner. */
KL_MUST_USE enum kl_status kl_backup_get_owner(struct kl_backup_folder folder,
                                               struct kl_arena *arena, const char **cluster_id,
                                               struct kl_error *error);

KL_MUST_USE enum kl_status kl_backup_set_owner(struct kl_backup_folder folder,
                                               const char *cluster_id, struct kl_error *error);

/* KL_EXISTS if another cluster is the owner, and KL_NOT_FOUND if none is. */
KL_MUST_USE enum kl_status kl_backup_check_owner(struct kl_backup_folder folder,
                                                 const char *cluster_id, struct kl_error *error);

/* Makes each delete check that cluster_id is still the owner, so that a cluster which a restore has
 * replaced deletes nothing that the new one uses. */
void kl_backup_require_owner(struct kl_backup_folder folder, const char *cluster_id);
