/* Clients of a consumer group, for the world of fixture.h. They write a set of partitions as a
 * mask, with 16 bits for each of the topics "a" to "d", "a" lowest. */
#pragma once

#include "classic.h"

#define CONSUMER_SESSION_MS 45000

/* It speaks KIP-848 in group "g". With only an id, it subscribes to "a". */
struct consumer {
    const char *id;
    const char *instance;
    const char *topics; /* With commas between. */
    const char *pattern;
    const char *assignor;
    const char *created_meanwhile; /* A topic that appears just after its pattern is matched. */

    int32_t epoch;
    uint64_t assigned; /* As it was last told. */
    uint64_t owned;    /* As it says in its next heartbeat. */
    struct kl_consumer_group_heartbeat_response response;
};

/* Sends a heartbeat with every field. The consumer takes what it is assigned, but lets go of
 * nothing. A brief one has no field but its ids and its epoch. */
enum kl_wire_error consumer_heartbeat(struct consumer *consumer);
enum kl_wire_error minimal_heartbeat(struct consumer *consumer);

/* Lets go of what it is no longer assigned, and says so. */
void acknowledge_assignment(struct consumer *consumer);

/* With epoch -1 or -2. */
enum kl_wire_error consumer_leave(struct consumer *consumer, int32_t epoch);

/* Has the consumers obey until the group is stable. */
void converge(struct consumer *consumers, size_t count);

struct kl_consumer_group_describe_response_group describe_consumers(struct replica *replica);

#define ck_assert_consumer_state(state) \
    ck_assert_text(describe_consumers(fixture.leader).group_state, state)

/* For classic clients in such a group. */
const struct kl_consumer_assignment *assignment_of(uint64_t mask);
uint64_t mask_of_sync(const struct client *client);

/* A leader's sync that gives each listed member the mask at its position. */
void send_masks(struct client *leader, const uint64_t *masks);
