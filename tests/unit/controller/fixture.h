/* A test fixture that runs a controller core with a fake clock, and with a fake Raft client that
 * commits only when the test says so. */
#pragma once

#include "klamm/controller/core.h"
#include "klamm/controller/decisions.h"
#include "klamm/metadata/builder.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/log_end_reports.h"
#include "klamm/protocol/messages/alter_partition.h"
#include "klamm/protocol/messages/broker_heartbeat.h"
#include "klamm/protocol/messages/broker_registration.h"
#include "klamm/protocol/messages/create_topics.h"
#include "klamm/protocol/messages/report_log_ends.h"
#include "unit.h"

#define FIXTURE_MAX_BROKERS 10

#define IDS(...)                                      \
    kl_i32_array_of((const int32_t[]){ __VA_ARGS__ }, \
                    sizeof((int32_t[]){ __VA_ARGS__ }) / sizeof(int32_t))

#define ck_assert_error(code, name) ck_assert_str_eq(kl_wire_error_name(code), #name)

struct fixture_batch {
    struct kl_buf records;
    KL_VEC(size_t) sizes;
};

/* The state of a simulated broker. Broker ids start at 1. */
struct fixture_broker {
    const char *rack;
    bool is_java;
    bool reports_log_ends;
    bool has_balancer;
    struct kl_uuid directories[2];
    size_t directory_count;
    int64_t epoch;
    int64_t silence_as_controller_ms;
};

struct fixture {
    struct kl_controller_core *core;
    struct kl_arena arena;
    struct kl_permissions permissions;
    int64_t now_ms;
    int64_t wake_at_ms;
    bool was_overdue[FIXTURE_MAX_BROKERS];
    struct fixture_broker brokers[FIXTURE_MAX_BROKERS];

    struct kl_raft_client raft_client;
    struct kl_raft_client_listener listener;
    struct kl_image_builder *replayed; /* Replays the encoded records of committed batches only. */
    KL_VEC(struct fixture_batch) uncommitted;
    int64_t end_offset;
    int64_t committed_offset;
    int32_t epoch;
};

struct fixture_call {
    struct kl_controller_call call;
    void *response; /* NULL until the call completes. */
};

extern struct fixture fixture;

/* Activates a controller with these settings, and commits its bootstrap records. */
void fixture_open(const char *settings);
void fixture_close(void);

/* Calls fixture_open, and then starts one broker for each letter of racks, in the rack with that
 * name. */
void fixture_open_cluster(const char *settings, const char *racks);

/* These control the fake Raft client. Losing leadership discards the uncommitted batches. */
void fixture_commit_some(size_t batch_count);
void fixture_commit(void);
void fixture_lose_leadership(void);
void fixture_elect(void);

/* Advances the clock, running the controller's timers and committing what it proposes. The brokers
 * listed in heartbeating, such as "13" for brokers 1 and 3, send a heartbeat every 500 ms. */
void fixture_advance_clock(int64_t duration_ms, const char *heartbeating);

/* Both submit a copy of request. fixture_submit_and_commit also commits, and returns the
 * response. */
struct fixture_call *fixture_submit(const struct kl_decision *decision, const void *request);
void *fixture_submit_and_commit(const struct kl_decision *decision, const void *request);

const struct kl_image *fixture_live_image(void);
const struct kl_image *fixture_committed_image(void);

/* These register a new process for the broker, which stays fenced until its first heartbeat. */
struct kl_broker_registration_request fixture_registration(int32_t id, bool was_clean);
int16_t fixture_register(int32_t id, bool was_clean);
void fixture_replace_disks(int32_t id);

/* The heartbeat of a broker that has applied all committed records, and asks for neither fencing
 * nor shutdown. */
struct kl_broker_heartbeat_request fixture_heartbeat_request(int32_t id);
struct kl_broker_heartbeat_response *fixture_send_heartbeat(int32_t id);
void fixture_fence(int32_t id);
void fixture_restart(int32_t id, bool was_clean);

/* configs has the form "a=b c=d". */
struct kl_create_topics_request_topic fixture_topic(const char *name, int32_t partition_count,
                                                    int16_t factor, const char *configs);
struct kl_create_topics_response_topic *fixture_create(struct kl_create_topics_request_topic topic);

/* Creates the topic "t", with one partition. */
void fixture_create_on(struct kl_i32_array replicas, const char *configs);

/* A NULL value deletes the key. */
int16_t fixture_configure(int8_t resource_type, const char *resource, const char *key,
                          const char *value);

/* These build the AlterPartition request that the leader would send for isr, and send it. Sending
 * returns the error code. */
struct kl_alter_partition_request fixture_isr_request(const struct kl_topic_image *topic,
                                                      const struct kl_partition_image *partition,
                                                      struct kl_i32_array isr);
int16_t fixture_send_isr(const struct kl_alter_partition_request *request);

/* These act on partition t-0. Null replicas cancel a reassignment. fixture_state returns text such
 * as "leader=1 isr=1,2 elr=3", which omits empty lists, and includes the replicas only during a
 * reassignment. */
const struct kl_partition_image *fixture_partition(void);
int16_t fixture_set_isr(struct kl_i32_array isr);
int16_t fixture_reassign(struct kl_i32_array replicas);
int16_t fixture_elect_leader(bool is_unclean);
const char *fixture_state(void);

int16_t fixture_set_feature(const char *name, int16_t level, bool is_downgrade);

/* Restarts every broker with support for ReportLogEnds. */
void fixture_enable_reports(void);

/* These build the broker's ReportLogEnds request for t-0, given the leader epoch of each record in
 * its log, and send it. Sending returns the error code. */
struct kl_report_log_ends_request fixture_log_end_report(int32_t id, const int32_t *record_epochs,
                                                         size_t record_count);
int16_t fixture_send_report(const struct kl_report_log_ends_request *request);
