api_sources += files(
  'alter_replica_log_dirs.c',
  'apis.c',
  'batch_validation.c',
  'data.c',
  'delete_records.c',
  'describe_log_dirs.c',
  'describe_producers.c',
  'fetch.c',
  'list_offsets.c',
  'offset_for_leader_epoch.c',
  'produce.c',
)
