/* Test clients for Streams groups. They need the fixture of fixture.h. A set of tasks is a bit mask
 * with 16 bits for each of the subtopologies "0" to "3", starting with "0" in the lowest bits. */
#pragma once

#include "fixture.h"
#include "klamm/group/streams_calls.h"

#define STREAMS_SESSION_MS 45000
#define STREAMS_REBALANCE_MS 20000

typedef struct kl_streams_group_heartbeat_request_topology sent_topology;

struct tasks {
    uint64_t active;
    uint64_t standby;
};

/* A member of group "g". If only its id is set, it is a process of its own, and its topology has a
 * stateless subtopology that reads "a" and a stateful one that reads "b" and logs to "log". */
struct thread {
    const char *id;
    const char *process;
    const char *instance;
    const char *host; /* Its endpoint for interactive queries. */
    sent_topology *topology;
    const char *state_of; /* A subtopology for whose partition 3 it reports local state. */

    int32_t epoch;
    int32_t endpoint_epoch;
    struct tasks assigned; /* The latest assignment received. */
    struct tasks owned;    /* What the next heartbeat reports. */
    struct kl_streams_heartbeat_call call;
};

/* Starts the fixture with the topic "log", and without the delays before an assignment. */
void streams_fixture_start(void);
void configure_streams(const char *settings);

/* Parses subtopologies that are separated by spaces. Each is a comma-separated list of topics: a
 * source, "<" and a repartition source with an optional ":" and partition count, ">" and a
 * repartition sink, or "+" and a changelog. An "=" makes its sources one copartition group. */
sent_topology *parse_topology(const char *text);

/* Joins if the epoch is 0. The thread takes its newly assigned tasks, but revokes none. */
enum kl_wire_error thread_heartbeat(struct thread *thread);

/* Revokes the tasks that are no longer assigned, and reports that in a heartbeat. */
void acknowledge_tasks(struct thread *thread);

enum kl_wire_error thread_leave(struct thread *thread, int32_t epoch);

/* Acknowledges the threads' tasks until the group is Stable. */
void converge_threads(struct thread *threads, size_t count);

/* Returns the detail of a status in the thread's latest response, or NULL. */
const char *status_of(const struct thread *thread, enum kl_streams_status code);

struct kl_streams_group_describe_response_group describe_streams(struct replica *replica);
