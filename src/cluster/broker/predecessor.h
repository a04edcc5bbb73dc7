/* Decides whether a starting broker may replace its predecessor, the last process that registered
 * with its node id.
 *
 * The controller refuses a second process only while the first has a session. These checks cover
 * two cases that the controller cannot detect: the log directories are an outdated copy, or the
 * first process is frozen or partitioned away rather than dead.
 * Threads: the control loop. */
#pragma once

#include "context.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/image.h"

/* Tells the log manager which directories are outdated copies, and which replace missing ones.
 * Returns the broker epoch of this node id's last registration, or -1, to be passed to
 * kl_log_manager_record_usage. */
int64_t kl_predecessor_mark_directories(const struct kl_cluster_context *context,
                                        const struct kl_image *image);

/* Fails if a log directory is an outdated copy, and the original may hold acknowledged records that
 * no other replica has. Otherwise *is_copy says whether any directory is an outdated copy. */
KL_MUST_USE enum kl_status
kl_predecessor_check_directories(const struct kl_cluster_context *context,
                                 const struct kl_image *image, bool *is_copy,
                                 struct kl_error *error);

/* The address of the last process, if it may still be running; else NULL. Borrowed from the image.
 */
const struct kl_node_endpoint *kl_predecessor_endpoint(const struct kl_cluster_context *context,
                                                       const struct kl_image *image,
                                                       struct kl_uuid own_incarnation_id);
