coordinator_needs = [base_dep, protocol_dep, config_dep, metrics_dep, record_dep, metadata_dep]

# The unit tests link this alone, with fakes of the partitions and the cluster.
coordinator_runtime_dep = declare_dependency(
  link_with: static_library('coordinator',
    'context.c',
    'coordinator.c',
    'executor.c',
    'loader.c',
    'marker.c',
    'read_index.c',
    'shard.c',
    'topic.c',
    'writer.c',
    dependencies: coordinator_needs,
  ),
  dependencies: coordinator_needs,
)

broker_clients_needs = [coordinator_runtime_dep, cluster_dep, net_dep, replica_dep]

coordinator_dep = declare_dependency(
  link_with: static_library('broker_clients',
    'broker_clients.c',
    dependencies: broker_clients_needs,
  ),
  dependencies: broker_clients_needs,
)
