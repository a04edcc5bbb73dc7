/* Test clients for consumer groups. They need the fixture of fixture.h. A set of partitions is a
 * bit mask with 16 bits for each of the topics "a" to "d", starting with "a" in the lowest bits. */
#pragma once

#include "classic.h"

#define CONSUMER_SESSION_MS 45000

/* A KIP-848 member of group "g". If only its id is set, it subscribes to "a". */
struct consumer {
    const char *id;
    const char *instance;
    const char *topics; /* Comma-separated. */
    const char *pattern;
    const char *assignor;
    const char *hidden; /* A topic that it may not describe. */
    /* A topic to create just after the regular expression has been matched. */
    const char *created_meanwhile;

    int32_t epoch;
    uint64_t assigned; /* The latest assignment received. */
    uint64_t owned;    /* The partitions that the next heartbeat reports as owned. */
    struct kl_consumer_group_heartbeat_response response;
};

/* consumer_heartbeat sends every field; the consumer takes its newly assigned partitions, but
 * revokes none. minimal_heartbeat sends only the ids and the epoch. */
enum kl_wire_error consumer_heartbeat(struct consumer *consumer);
enum kl_wire_error minimal_heartbeat(struct consumer *consumer);

/* Revokes the partitions that are no longer assigned, and reports that in a heartbeat. */
void acknowledge_assignment(struct consumer *consumer);

/* Leaves the group with member epoch -1 or -2. */
enum kl_wire_error consumer_leave(struct consumer *consumer, int32_t epoch);

/* Acknowledges the consumers' assignments until the group is Stable. */
void converge(struct consumer *consumers, size_t count);

struct kl_consumer_group_describe_response_group describe_consumers(struct replica *replica);

#define ck_assert_consumer_state(state) \
    ck_assert_text(describe_consumers(fixture.leader).group_state, state)

/* Helpers for classic members of a consumer group. */
const struct kl_consumer_assignment *assignment_of(uint64_t mask);
uint64_t mask_of_sync(const struct client *client);

/* Sends a leader's SyncGroup that assigns masks[i] to the i-th member. */
void send_masks(struct client *leader, const uint64_t *masks);
