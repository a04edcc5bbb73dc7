core_needs = [config_dep, metadata_dep, metrics_dep, security_dep]

# The state machine, which needs no sockets.
controller_core_dep = declare_dependency(
  link_with: static_library('controller_core',
    'acls.c',
    'alter_configs.c',
    'alter_partition.c',
    'capacity.c',
    'client_quotas.c',
    'config_edit.c',
    'controller_registration.c',
    'core.c',
    'create_partitions.c',
    'create_topics.c',
    'delete_topics.c',
    'directories.c',
    'elect_leaders.c',
    'election.c',
    'heartbeat.c',
    'ids.c',
    'log_ends.c',
    'metrics.c',
    'operation.c',
    'placement.c',
    'policy.c',
    'producer_ids.c',
    'reassignments.c',
    'registration.c',
    'report_log_ends.c',
    'scram.c',
    'sessions.c',
    'settings.c',
    'sweep.c',
    'unclean_recovery.c',
    'update_features.c',
    dependencies: core_needs,
  ),
  dependencies: core_needs,
)

controller_needs = [controller_core_dep, get_variable('net_dep', []), get_variable('quorum_dep', [])]
controller_dep = declare_dependency(
  link_with: static_library('controller', 'controller.c', dependencies: controller_needs),
  dependencies: controller_needs,
)
