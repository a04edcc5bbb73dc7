/* A test client that uses the classic protocol. It needs the fixture of fixture.h. */
#pragma once

#include "fixture.h"
#include "klamm/protocol/messages/consumer_protocol.h"

#define SESSION_MS 10000
#define REBALANCE_MS 60000

/* A zeroed client is a dynamic consumer in group "g" that subscribes to "a" and supports the range
 * protocol. */
struct client {
    const char *group;
    const char *instance;
    const char *type;
    const char *protocols;    /* Comma-separated. */
    const char *topics;       /* Comma-separated. */
    struct kl_bytes metadata; /* If set, sent instead of a subscription to topics. */
    /* The owned partitions that the subscription reports. */
    const struct kl_consumer_assignment *owned;
    bool is_old; /* Use JoinGroup v3, or v5 for a static member. */

    const char *id;
    int32_t generation;
    struct kl_join_call *join; /* The most recent JoinGroup. */
    struct kl_sync_call *sync;
};

/* Sends one JoinGroup. */
void send_join(struct client *client);

/* Returns the error of the answered JoinGroup, and copies its member id and generation to the
 * client. */
enum kl_wire_error joined(struct client *client);

/* Joins, and retries with the returned member id after MEMBER_ID_REQUIRED. */
void join(struct client *client);

/* Sends SyncGroup. A leader uses each member's id as that member's assignment. */
void send_sync(struct client *client);
void send_assignments(struct client *client, struct kl_sync_group_request_assignment_array shares);
enum kl_wire_error synced(const struct client *client);

bool leads(const struct client *client);
enum kl_wire_error heartbeat(const struct client *client);
enum kl_wire_error leave(const struct client *client);

/* Runs a whole rebalance for the clients, which must be in the same group. */
void complete_rebalance(struct client *clients, size_t count);

#define ck_assert_state(group, state) ck_assert_text(describe(group).group_state, state)
