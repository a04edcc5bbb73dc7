core_needs = [config_dep, metadata_dep, metrics_dep, security_dep]

# The state machine, which needs no sockets.
controller_core_dep = declare_dependency(
  link_with: static_library('controller_core',
    'brokers/allocate_producer_ids.c',
    'brokers/broker_heartbeat.c',
    'brokers/broker_registration.c',
    'brokers/controller_registration.c',
    'brokers/sessions.c',
    'configs/alter_configs.c',
    'configs/client_quotas.c',
    'configs/config_edit.c',
    'configs/effective_config.c',
    'configs/update_features.c',
    'core/activation.c',
    'core/core.c',
    'core/metadata_limits.c',
    'core/metrics.c',
    'core/operation.c',
    'partitions/alter_partition.c',
    'partitions/assign_replicas_to_dirs.c',
    'partitions/broker_ids.c',
    'partitions/bulk_update.c',
    'partitions/elect_leaders.c',
    'partitions/election_policy.c',
    'partitions/leader_election.c',
    'partitions/log_ends.c',
    'partitions/reassignments.c',
    'partitions/report_log_ends.c',
    'partitions/safe_defaults.c',
    'partitions/unclean_recovery.c',
    'security/acls.c',
    'security/scram.c',
    'topics/create_partitions.c',
    'topics/create_topics.c',
    'topics/delete_topics.c',
    'topics/replica_placement.c',
    dependencies: core_needs,
  ),
  dependencies: core_needs,
)

controller_needs = [controller_core_dep, get_variable('net_dep', []), get_variable('quorum_dep', [])]
controller_dep = declare_dependency(
  link_with: static_library('controller', 'controller.c', dependencies: controller_needs),
  dependencies: controller_needs,
)
