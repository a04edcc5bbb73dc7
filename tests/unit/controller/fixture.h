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

#define RIG_MAX_BROKERS 10

#define IDS(...)                                      \
    kl_i32_array_of((const int32_t[]){ __VA_ARGS__ }, \
                    sizeof((int32_t[]){ __VA_ARGS__ }) / sizeof(int32_t))

#define ck_assert_error(code, name) ck_assert_str_eq(kl_wire_error_name(code), #name)

struct rig_batch {
    struct kl_buf records;
    KL_VEC(size_t) sizes;
};

/* What a broker's process would know. Ids run from 1. */
struct rig_broker {
    const char *rack;
    bool is_java;
    bool reports_log_ends;
    struct kl_uuid directories[2];
    size_t directory_count;
    int64_t epoch;
    int64_t silence_as_controller_ms;
};

struct rig {
    struct kl_controller_core *core;
    struct kl_arena arena;
    struct kl_permissions permissions;
    int64_t now_ms;
    int64_t wake_at_ms;
    bool was_overdue[RIG_MAX_BROKERS];
    struct rig_broker brokers[RIG_MAX_BROKERS];

    struct kl_raft_client journal;
    struct kl_raft_client_listener listener;
    struct kl_image_builder *replayed; /* Sees committed batches only, as bytes. */
    KL_VEC(struct rig_batch) uncommitted;
    int64_t end_offset;
    int64_t committed_offset;
    int32_t epoch;
};

struct rig_call {
    struct kl_controller_call call;
    void *response; /* NULL until it is answered. */
};

extern struct rig rig;

/* Elects a controller with these settings, and commits its first records. */
void rig_open(const char *settings);
void rig_close(void);

/* rig_open, and then a running broker for each letter, in the rack of that name. */
void rig_open_cluster(const char *settings, const char *racks);

/* The journal's side. Deposing loses the batches that were not committed. */
void rig_commit_some(size_t batch_count);
void rig_commit(void);
void rig_depose(void);
void rig_elect(void);

/* Moves the clock, waking the controller on time and committing what it proposes. The brokers in
 * beating, such as "13", send a heartbeat every 500 ms. */
void rig_pass(int64_t duration_ms, const char *beating);

/* Copies request. The second also commits, and returns the response. */
struct rig_call *rig_submit(const struct kl_decision *decision, const void *request);
void *rig_ask(const struct kl_decision *decision, const void *request);

const struct kl_image *rig_live(void);
const struct kl_image *rig_committed(void);

/* A new process for the broker, which is fenced until its first heartbeat. */
struct kl_broker_registration_request rig_registration(int32_t id, bool was_clean);
int16_t rig_register(int32_t id, bool was_clean);
void rig_replace_disks(int32_t id);

/* From a broker that has applied everything committed, and wants nothing. */
struct kl_broker_heartbeat_request rig_heartbeat(int32_t id);
struct kl_broker_heartbeat_response *rig_beat(int32_t id);
void rig_fence(int32_t id);
void rig_restart(int32_t id, bool was_clean);

/* configs is "a=b c=d". */
struct kl_create_topics_request_topic rig_topic(const char *name, int32_t partition_count,
                                                int16_t factor, const char *configs);
struct kl_create_topics_response_topic *rig_create(struct kl_create_topics_request_topic topic);

/* Creates the topic "t", with one partition. */
void rig_create_on(struct kl_i32_array replicas, const char *configs);

/* A NULL value deletes. */
int16_t rig_configure(int8_t resource_type, const char *resource, const char *key,
                      const char *value);

/* What the partition's leader would send for that ISR, and the outcome of sending it. */
struct kl_alter_partition_request rig_isr_request(const struct kl_topic_image *topic,
                                                  const struct kl_partition_image *partition,
                                                  struct kl_i32_array isr);
int16_t rig_send_isr(const struct kl_alter_partition_request *request);

/* These concern t-0. A null replicas cancels. The state reads "leader=1 isr=1,2 elr=3", with the
 * lists that are not empty, and the replicas only during a reassignment. */
const struct kl_partition_image *rig_partition(void);
int16_t rig_set_isr(struct kl_i32_array isr);
int16_t rig_reassign(struct kl_i32_array replicas);
int16_t rig_elect_leader(bool is_unclean);
const char *rig_state(void);

int16_t rig_set_feature(const char *name, int16_t level, bool is_downgrade);

/* Restarts every broker as one that sends ReportLogEnds. */
void rig_enable_reports(void);

/* What the broker would report of t-0, given the leader epoch of each record in its log, and the
 * outcome of sending it. */
struct kl_report_log_ends_request rig_log_end_report(int32_t id, const int32_t *record_epochs,
                                                     size_t record_count);
int16_t rig_send_report(const struct kl_report_log_ends_request *request);
