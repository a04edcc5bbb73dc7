/* The replica manager: keeps this broker's partitions in step with the metadata image, and finds
 * them for requests. Logs are opened and deleted on workers. A partition exists from the moment
 * that the image assigns it to us, and requests that arrive while its log opens wait for it.
 * Threads: the control loop, except where a function says otherwise. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/loop.h"
#include "klamm/base/slice.h"
#include "klamm/base/uuid.h"
#include "klamm/protocol/errors.h"
#include "klamm/replica/partition.h"

struct kl_replicas;

/* Look-ups take no lock. The partition is borrowed until the calling loop's current callback
 * returns; retain it to keep it. If this broker has no such replica they return NULL and set
 * *error, which may be NULL, to UNKNOWN_TOPIC_OR_PARTITION, UNKNOWN_TOPIC_ID or
 * NOT_LEADER_OR_FOLLOWER. Threads: any loop. */
struct kl_partition *kl_replicas_find(struct kl_replicas *replicas, struct kl_str topic,
                                      int32_t index, enum kl_wire_error *error);
struct kl_partition *kl_replicas_find_by_id(struct kl_replicas *replicas, struct kl_uuid topic_id,
                                            int32_t index, enum kl_wire_error *error);

/* Calls on_hosted, on the control loop, for each partition of the named topic that this broker
 * comes to host, as leader or follower, before any request can find it. The partition is borrowed
 * for the call; retain it and watch it from any loop to learn of its role and its removal.
 * Copies topic. Threads: any, before the first image is applied. */
void kl_replicas_subscribe(struct kl_replicas *replicas, struct kl_str topic,
                           void (*on_hosted)(void *arg, struct kl_partition *partition), void *arg);
