# The share-partition's state machine, which needs no partitions or sockets.
share_partition_dep = declare_dependency(
  link_with: static_library('share_partition',
    'partition/acknowledge.c',
    'partition/acquire.c',
    'partition/ranges.c',
    'partition/stored_state.c',
    dependencies: protocol_dep,
  ),
  dependencies: protocol_dep,
)

# The share coordinator's state machine, which needs no partitions or sockets.
share_machine_dep = declare_dependency(
  link_with: static_library('share_machine',
    'coordinator/batches.c',
    'coordinator/records.c',
    'coordinator/requests.c',
    'coordinator/shard.c',
    dependencies: coordinator_runtime_dep,
  ),
  dependencies: coordinator_runtime_dep,
)

share_needs = [share_machine_dep, share_partition_dep, coordinator_dep]

share_dep = declare_dependency(
  link_with: static_library('share',
    'config.c',
    'leader/dead_letter_batch.c',
    'leader/dead_letters.c',
    'leader/delivery.c',
    'leader/fetch.c',
    'leader/group.c',
    'leader/partition.c',
    'leader/persistence.c',
    'leader/response.c',
    'leader/resumer.c',
    'leader/session.c',
    'leader/truncation.c',
    'coordinator/pruner.c',
    'coordinator/share_coordinator.c',
    'persister/batcher.c',
    'persister/end_offsets.c',
    'persister/persister.c',
    'persister/reset_epochs.c',
    'persister/state_apis.c',
    'persister/submit_all.c',
    dependencies: share_needs,
  ),
  dependencies: share_needs,
)
