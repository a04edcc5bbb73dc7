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
