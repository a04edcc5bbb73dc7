/* A client of the classic protocol, for the world of fixture.h. */
#pragma once

#include "fixture.h"
#include "klamm/protocol/messages/consumer_protocol.h"

#define SESSION_MS 10000
#define REBALANCE_MS 60000

/* Zeroed, it is a dynamic consumer of "a" in group "g" that offers the range protocol. */
struct client {
    const char *group;
    const char *instance;
    const char *type;
    const char *protocols;                      /* With commas between. */
    const char *topics;                         /* Likewise. */
    struct kl_bytes metadata;                   /* In place of a subscription to those topics. */
    const struct kl_consumer_assignment *owned; /* What its subscription says it has. */
    bool is_old;                                /* It joins with version 3, or 5 if it is static. */

    const char *id;
    int32_t generation;
    struct kl_join_call *join; /* The latest. */
    struct kl_sync_call *sync;
};

/* Sends one JoinGroup. */
void send_join(struct client *client);

/* The error of the answered join, whose member id and generation the client takes over. */
enum kl_wire_error joined(struct client *client);

/* Joins, fetching an id first if it must. */
void join(struct client *client);

/* A leader gives each member of its generation that member's id for an assignment. */
void send_sync(struct client *client);
void send_assignments(struct client *client, struct kl_sync_group_request_assignment_array shares);
enum kl_wire_error synced(const struct client *client);

bool leads(const struct client *client);
enum kl_wire_error heartbeat(const struct client *client);
enum kl_wire_error leave(const struct client *client);

/* Takes the clients, which are all of one group, through a whole rebalance. */
void complete_rebalance(struct client *clients, size_t count);

#define ck_assert_state(group, state) ck_assert_text(describe(group).group_state, state)
