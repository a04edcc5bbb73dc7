/* Declares the steps that the heartbeats of consumer, share and Streams groups have in common.
 *
 * A request with a negative epoch needs only kl_heartbeat_leave. For any other, the type's handler:
 * 1. calls kl_heartbeat_find_sender;
 * 2. builds the member's new metadata, starting from kl_heartbeat_metadata;
 * 3. if the member is joining or its metadata has changed, calls kl_heartbeat_write_member;
 * 4. calls kl_target_maybe_bump_epoch, and then kl_heartbeat_reconcile.
 * A step that fails returns the error for the response, and may set message. */
#pragma once

#include "modern/membership.h"

struct kl_heartbeat {
    struct kl_coordinator_context *context;
    enum kl_group_type type;
    struct kl_str group_id;
    struct kl_str member_id;
    int32_t member_epoch;
    /* The request's fields. One that it omits is null, or -1 for the rebalance timeout. The topics
     * need not be sorted. */
    struct kl_modern_metadata sent;
    /* What the member reports owning; NULL if the request omits it. A share group's members revoke
     * nothing, so theirs is an empty set. */
    const struct kl_assignment_set *owned;

    /* The steps set the remaining fields. */
    struct kl_group *group;          /* NULL if it does not exist yet. It may have another type. */
    struct kl_modern_member *member; /* The sender, or the static member that it replaces. */
    bool has_assignment_changed;
    const char *message; /* The error message, valid during the event; NULL for the default. */
};

/* Sets the message, and returns error. */
enum kl_wire_error kl_heartbeat_refuse(struct kl_heartbeat *heartbeat, enum kl_wire_error error,
                                       const char *message);

/* Removes the sender. A static member that leaves temporarily keeps its assignment until its
 * session expires. */
enum kl_wire_error kl_heartbeat_leave(struct kl_heartbeat *heartbeat);

/* Sets group and member, and checks the member epoch. For a join (epoch 0), either may be NULL. */
enum kl_wire_error kl_heartbeat_find_sender(struct kl_heartbeat *heartbeat);

/* Returns the common part of the member's metadata after this request. A join sends every field;
 * other heartbeats send only the fields that changed. */
struct kl_modern_metadata kl_heartbeat_metadata(const struct kl_heartbeat *heartbeat);

/* Checks the limits, creates the group if necessary, and stores the member. An empty classic group
 * gives way to the heartbeat's type and keeps its offsets; a group of any other type is refused.
 * metadata and metadata_bytes are as in struct kl_member_update. */
enum kl_wire_error kl_heartbeat_write_member(struct kl_heartbeat *heartbeat,
                                             const struct kl_modern_metadata *metadata,
                                             size_t metadata_bytes);

/* Renews the member's session, computes the target assignment if one is due and may_assign is set,
 * and reconciles the member by one step. */
enum kl_wire_error kl_heartbeat_reconcile(struct kl_heartbeat *heartbeat, bool may_assign);

/* Returns the interval at which the member must send heartbeats. */
int32_t kl_heartbeat_interval_ms(const struct kl_heartbeat *heartbeat);

/* Returns the response's error message, allocated in arena; null if error is KL_WIRE_NONE. */
struct kl_str kl_heartbeat_error_message(const struct kl_heartbeat *heartbeat,
                                         enum kl_wire_error error, struct kl_arena *arena);
