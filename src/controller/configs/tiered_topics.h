/* The controller's rules for tiered topics and for __remote_log_metadata.
 * Threads: the control loop. */
#pragma once

#include "klamm/config/properties.h"
#include "klamm/controller/operation.h"

/* Checks a change of a topic's configs to configs, which are valid on their own. Tiering may be
 * turned on only if every broker has a store, and off only by deleting the remote segments.
 * __remote_log_metadata may not be compacted. */
struct kl_api_error kl_check_tiering_change(struct kl_operation *op, struct kl_str topic,
                                            struct kl_properties configs);

/* Refuses to delete __remote_log_metadata while a topic is tiered. */
struct kl_api_error kl_check_tiering_allows_deletion(struct kl_operation *op, struct kl_str topic);
