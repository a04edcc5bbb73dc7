/* A controller core on a clock that tests move and a journal that commits only when told to. */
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

/* What a broker's process would know. Ids run from 1. */
struct fixture_broker {
    const char *rack;
    bool is_java;
    bool reports_log_ends;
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
    struct kl_image_builder *replayed; /* Sees committed batches only, as bytes. */
    KL_VEC(struct fixture_batch) uncommitted;
    int64_t end_offset;
    int64_t committed_offset;
    int32_t epoch;
};

struct fixture_call {
    struct kl_controller_call call;
    void *response; /* NULL until it is answered. */
};

extern struct fixture fixture;

/* Elects a controller with these settings, and commits its first records. */
void fixture_open(const char *settings);
void fixture_close(void);

/* fixture_open, and then a running broker for each letter, in the rack of that name. */
void fixture_open_cluster(const char *settings, const char *racks);

/* The journal's side. Deposing loses the batches that were not committed. */
void fixture_commit_some(size_t batch_count);
void fixture_commit(void);
void fixture_lose_leadership(void);
void fixture_elect(void);

/* Moves the clock, waking the controller on time and committing what it proposes. The brokers in
 * beating, such as "13", send a heartbeat every 500 ms. */
void fixture_advance_clock(int64_t duration_ms, const char *heartbeating);

/* Copies request. The second also commits, and returns the response. */
struct fixture_call *fixture_submit(const struct kl_decision *decision, const void *request);
void *fixture_submit_and_commit(const struct kl_decision *decision, const void *request);

const struct kl_image *fixture_live_image(void);
const struct kl_image *fixture_committed_image(void);

/* A new process for the broker, which is fenced until its first heartbeat. */
struct kl_broker_registration_request fixture_registration(int32_t id, bool was_clean);
int16_t fixture_register(int32_t id, bool was_clean);
void fixture_replace_disks(int32_t id);

/* From a broker that has applied everything committed, and wants nothing. */
struct kl_broker_heartbeat_request fixture_heartbeat_request(int32_t id);
struct kl_broker_heartbeat_response *fixture_send_heartbeat(int32_t id);
void fixture_fence(int32_t id);
void fixture_restart(int32_t id, bool was_clean);

/* configs is "a=b c=d". */
struct kl_create_topics_request_topic fixture_topic(const char *name, int32_t partition_count,
                                                    int16_t factor, const char *configs);
struct kl_create_topics_response_topic *fixture_create(struct kl_create_topics_request_topic topic);

/* Creates the topic "t", with one partition. */
void fixture_create_on(struct kl_i32_array replicas, const char *configs);

/* A NULL value deletes. */
int16_t fixture_configure(int8_t resource_type, const char *resource, const char *key,
                          const char *value);

/* What the partition's leader would send for that ISR, and the outcome of sending it. */
struct kl_alter_partition_request fixture_isr_request(const struct kl_topic_image *topic,
                                                      const struct kl_partition_image *partition,
                                                      struct kl_i32_array isr);
int16_t fixture_send_isr(const struct kl_alter_partition_request *request);

/* These concern t-0. A null replicas cancels. The state reads "leader=1 isr=1,2 elr=3", with the
 * lists that are not empty, and the replicas only during a reassignment. */
const struct kl_partition_image *fixture_partition(void);
int16_t fixture_set_isr(struct kl_i32_array isr);
int16_t fixture_reassign(struct kl_i32_array replicas);
int16_t fixture_elect_leader(bool is_unclean);
const char *fixture_state(void);

int16_t fixture_set_feature(const char *name, int16_t level, bool is_downgrade);

/* Restarts every broker as one that sends ReportLogEnds. */
void fixture_enable_reports(void);

/* What the broker would report of t-0, given the leader epoch of each record in its log, and the
 * outcome of sending it. */
struct kl_report_log_ends_request fixture_log_end_report(int32_t id, const int32_t *record_epochs,
                                                         size_t record_count);
int16_t fixture_send_report(const struct kl_report_log_ends_request *request);
