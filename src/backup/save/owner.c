/* Runs the checks with which a broker claims the store, for commands that must not claim it. */
#include "klamm/backup/owner.h"

#include "save/lost_metadata.h"

void kl_store_owner_predict(const struct kl_config *config, struct kl_objectstore *store,
                            const char *cluster_id, const struct kl_image *image,
                            struct kl_findings *findings)
{
    const struct kl_backup_folder folder = kl_backup_folder_of(config, store);
    const char *chosen_id = kl_config_text(config, KL_SET_CLUSTER_ID);
    const char *id = cluster_id || !chosen_id || !*chosen_id ? cluster_id : chosen_id;
    struct kl_arena scratch = { 0 };
    struct kl_error error;
    enum kl_status status = id ? kl_backup_check_owner(folder, id, &error) : KL_OK;
    bool is_certain = status == KL_EXISTS;
    const char *owner = NULL;
    if (!id && kl_backup_get_owner(folder, &scratch, &owner, &error) == KL_OK && owner) {
        status = kl_fail(&error, KL_EXISTS,
                         "the store %s belongs to cluster %s, and a new cluster would have another "
                         "id. Give it a prefix of its own or, to replace the other, run `klamm "
                         "restore` on empty directories",
                         kl_objectstore_url(store), owner);
    } else if (id && (status == KL_OK || status == KL_NOT_FOUND)) {
        status = kl_backup_check_for_lost_metadata(folder, id, image, &error);
    }
    /* Any other node gets its cluster's id and metadata from controllers that are not asked here.
     */
    is_certain |= kl_config_node(config)->is_sole_voter;
    if (status == KL_EXISTS && is_certain) {
        kl_findings_record(findings, status, &error);
    } else if (status == KL_EXISTS) {
        kl_findings_warn(findings,
                         "this node will not start unless the controllers have kept their "
                         "metadata: %s",
                         error.message);
    }
    kl_arena_fini(&scratch);
}

enum kl_status kl_store_owner_require(const struct kl_config *config, struct kl_objectstore *store,
                                      const char *cluster_id, struct kl_error *error)
{
    const struct kl_backup_folder folder = kl_backup_folder_of(config, store);
    const enum kl_status status = kl_backup_check_owner(folder, cluster_id, error);
    if (status == KL_NOT_FOUND) {
        return kl_fail(error, status, "no Klamm broker has used the store %s",
                       kl_objectstore_url(store));
    }
    kl_backup_require_owner(folder, cluster_id);
    return status;
}
