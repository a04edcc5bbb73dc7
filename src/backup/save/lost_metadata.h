/* Recognises a cluster that has started on empty disks with the id of the one that saved the
 * backups, as it does if klamm.cluster.id is set. Its own backups would replace those that it must
 * be restored from.
 * Threads: any but a loop. */
#pragma once

#include "format/folder.h"

struct kl_image;

/* KL_EXISTS if the newest backup is from this cluster id and has topics, but has neither a topic
 * nor a log directory in common with image. Any other failure is the store's. */
KL_MUST_USE enum kl_status kl_backup_check_for_lost_metadata(struct kl_backup_folder folder,
                                                             const char *cluster_id,
                                                             const struct kl_image *image,
                                                             struct kl_error *error);
