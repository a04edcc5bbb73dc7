/* The configs of a topic that steer its elections. They are read from the image rather than from
 * the published settings, which trail the controller's own proposals.
 * Threads: the control loop. */
#pragma once

#include "klamm/config/settings.h"
#include "klamm/controller/operation.h"

struct kl_election_policy {
    bool has_elr;
    bool allows_unclean_election;
    int32_t min_insync_replicas;
    int32_t min_insync_racks;
    struct kl_str preferred_rack; /* Empty for none. Borrowed from the image or the settings. */
};

struct kl_election_policy kl_election_policy_of(const struct kl_operation *op,
                                                const struct kl_image *image, struct kl_str topic);

/* Whether a topic config or a broker setting of this name goes into a policy, and which. */
enum kl_setting kl_election_policy_setting(struct kl_str name);

/* Emits the cluster defaults of a new cluster of three or more combined nodes: three replicas with
 * two in sync, where this node's file leaves them open. They are stored rather than built in, so
 * that a cluster that began under other defaults keeps those. */
void kl_emit_new_cluster_defaults(struct kl_operation *op);

/* Eligible leader replicas are safe only if the controller and every leader agree on when an ISR
 * is too small. So while they are on, the minimums are the cluster's and not any one broker's;
 * this emits the records that make it so, and returns whether it took any. */
bool kl_make_min_isr_cluster_wide(struct kl_operation *op);

/* Whether that takes a cluster default for this minimum. */
bool kl_min_isr_needs_cluster_default(const struct kl_operation *op, enum kl_setting id);
