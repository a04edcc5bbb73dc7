# The records, the index and the retention rules, which need no partitions or sockets.
tiering_index_needs = [base_dep, protocol_dep, config_dep]

tiering_index_dep = declare_dependency(
  link_with: static_library('tiering_index',
    'index/metadata_record.c',
    'index/metadata_topic.c',
    'index/retention.c',
    'index/segment_index.c',
    dependencies: tiering_index_needs,
  ),
  dependencies: tiering_index_needs,
)

tiering_needs = [tiering_index_dep, coordinator_dep, remote_dep]

tiering_dep = declare_dependency(
  link_with: static_library('tiering',
    'manager/copier.c',
    'manager/deleter.c',
    'manager/expirer.c',
    'manager/hosting.c',
    'manager/late_uploads.c',
    'manager/leader_check.c',
    'manager/lookup.c',
    'manager/metrics.c',
    'manager/partition.c',
    'manager/purge.c',
    'manager/purge_fence.c',
    'manager/replay_fetcher.c',
    'manager/replayer.c',
    'manager/segment_copy.c',
    'manager/tiering.c',
    'manager/writer.c',
    'read/batches.c',
    'read/loads.c',
    'read/log_state.c',
    'read/reader.c',
    'read/time_search.c',
    dependencies: tiering_needs,
  ),
  dependencies: tiering_needs,
)
