/* Declares the share coordinator, which stores the state of share-partitions in
 * __share_group_state. Callers inside the broker reach it through the persister (persister.h).
 * Threads: any loop, except where a function says otherwise. */
#pragma once

#include "klamm/coordinator/coordinator.h"
#include "klamm/share/state_machine.h"

struct kl_share_coordinator;

/* These four have the threading rules of their counterparts in klamm/coordinator/coordinator.h. */
struct kl_share_coordinator *kl_share_coordinator_new(const struct kl_coordinator_host *host);
void kl_share_coordinator_start(struct kl_share_coordinator *coordinator);
void kl_share_coordinator_stop(struct kl_share_coordinator *coordinator);
void kl_share_coordinator_free(struct kl_share_coordinator *coordinator);

struct kl_coordinator *kl_share_coordinator_runtime(const struct kl_share_coordinator *coordinator);

/* Returns the partition of __share_group_state that holds the key, or -1 if the topic does not
 * exist yet. */
int32_t kl_share_coordinator_partition(const struct kl_share_coordinator *coordinator,
                                       const struct kl_share_key *key);

/* Sets up call->op to run request. The caller then sets op.arena and op.done, and submits the
 * operation to the key's partition. Only if op.error is KL_WIRE_NONE does the request have an
 * outcome. Retains request until op.done runs. */
void kl_share_coordinator_prepare(struct kl_share_coordinator_call *call,
                                  struct kl_share_request *request);

/* Parses the key of a FindCoordinator request, "group:topicId:partition". The group id points into
 * text. Threads: any. */
KL_MUST_USE bool kl_share_key_parse(struct kl_str text, struct kl_share_key *key);
