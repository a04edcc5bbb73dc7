/* The controller's request handlers: one struct kl_decision (see operation.h) for each API that the
 * controller serves.
 * Threads: immutable. */
#pragma once

#include "klamm/controller/operation.h"

/* The most partitions that one request may create, as in Kafka. */
#define KL_MAX_NEW_PARTITIONS 10000

/* Requests from brokers and other controllers. */
extern const struct kl_decision kl_decide_broker_registration;
extern const struct kl_decision kl_decide_broker_heartbeat;
extern const struct kl_decision kl_decide_controller_registration;
extern const struct kl_decision kl_decide_allocate_producer_ids;
extern const struct kl_decision kl_decide_alter_partition;
extern const struct kl_decision kl_decide_assign_replicas_to_dirs;
extern const struct kl_decision kl_decide_report_log_ends;
extern const struct kl_decision kl_decide_report_load;

/* Requests from admin clients. */
extern const struct kl_decision kl_decide_create_topics;
extern const struct kl_decision kl_decide_delete_topics;
extern const struct kl_decision kl_decide_create_partitions;
extern const struct kl_decision kl_decide_alter_configs;
extern const struct kl_decision kl_decide_incremental_alter_configs;
extern const struct kl_decision kl_decide_elect_leaders;
extern const struct kl_decision kl_decide_alter_partition_reassignments;
extern const struct kl_decision kl_decide_list_partition_reassignments;
extern const struct kl_decision kl_decide_unregister_broker;
extern const struct kl_decision kl_decide_unregister_controller;
extern const struct kl_decision kl_decide_update_features;
extern const struct kl_decision kl_decide_create_acls;
extern const struct kl_decision kl_decide_delete_acls;
extern const struct kl_decision kl_decide_alter_client_quotas;
extern const struct kl_decision kl_decide_alter_user_scram_credentials;
extern const struct kl_decision kl_decide_create_delegation_token;
extern const struct kl_decision kl_decide_renew_delegation_token;
extern const struct kl_decision kl_decide_expire_delegation_token;
extern const struct kl_decision kl_decide_plan_moves;
extern const struct kl_decision kl_decide_start_moves;
extern const struct kl_decision kl_decide_cancel_moves;
extern const struct kl_decision kl_decide_describe_moves;

/* Emits the record that stores a SCRAM credential. For use in the on_bootstrap callback. */
struct kl_scram_credential;
void kl_operation_emit_scram(struct kl_operation *op, const struct kl_scram_credential *credential);
