# The state machine, which needs no partitions or sockets.
txn_machine_dep = declare_dependency(
  link_with: static_library('txn_machine',
    'state/producer_requests.c',
    'state/queries.c',
    'state/records.c',
    'state/shard.c',
    dependencies: coordinator_runtime_dep,
  ),
  dependencies: coordinator_runtime_dep,
)

txn_needs = [txn_machine_dep, coordinator_dep]

txn_dep = declare_dependency(
  link_with: static_library('txn',
    'add_partitions_client.c',
    'marker_sender.c',
    'marker_writer.c',
    'txn_coordinator.c',
    'verification.c',
    dependencies: txn_needs,
  ),
  dependencies: txn_needs,
)
