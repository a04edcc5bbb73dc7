/* The topic configs that affect leader election, and their cluster-wide defaults. They are read
 * from the controller's image, because the node's published config lacks records that are not yet
 * committed.
 * Threads: the control loop. */
#pragma once

#include "klamm/config/settings.h"
#include "klamm/controller/operation.h"

struct kl_election_policy {
    bool has_elr;
    bool allows_unclean_election;
    int32_t min_insync_replicas;
    int32_t min_insync_racks;
    /* Empty if there is none. Points into the image or the static config. */
    struct kl_str preferred_rack;
};

struct kl_election_policy kl_election_policy_of(const struct kl_operation *op,
                                                const struct kl_image *image, struct kl_str topic);

/* The same outside an operation. config is the static config. Threads: any. */
struct kl_election_policy kl_election_policy_in(const struct kl_config *config,
                                                const struct kl_image *image, struct kl_str topic);

/* Returns the setting with that name if it is part of the election policy, or else KL_SET_NONE. */
enum kl_setting kl_election_policy_setting(struct kl_str name);

/* Stores a setting as the default of all brokers. */
void kl_emit_cluster_default(struct kl_operation *op, enum kl_setting id, int64_t value);

/* While eligible leader replicas (KIP-966) are enabled, makes min.insync.replicas and
 * klamm.min.insync.racks cluster-wide: stores a cluster default where one is needed, and deletes
 * the per-broker overrides. The ELR is safe only if the controller and every leader agree on when
 * an ISR is too small. Returns whether any record was emitted. */
bool kl_make_min_isr_cluster_wide(struct kl_operation *op);

/* Whether kl_make_min_isr_cluster_wide needs a cluster default for id, which is one of its two
 * settings. */
bool kl_min_isr_needs_cluster_default(const struct kl_operation *op, enum kl_setting id);
