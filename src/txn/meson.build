# The state machine, which needs no partitions or sockets.
txn_machine_dep = declare_dependency(
  link_with: static_library('txn_machine',
    'producer_calls.c',
    'queries.c',
    'records.c',
    'shard.c',
    dependencies: coordinator_runtime_dep,
  ),
  dependencies: coordinator_runtime_dep,
)

txn_needs = [txn_machine_dep, coordinator_dep, net_dep]

txn_dep = declare_dependency(
  link_with: static_library('txn',
    'check.c',
    'completion.c',
    'marker.c',
    'peers.c',
    'txn_coordinator.c',
    'verification.c',
    dependencies: txn_needs,
  ),
  dependencies: txn_needs,
)
