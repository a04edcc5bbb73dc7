api_sources += files(
  'admin.c',
  'apis.c',
  'consumer_describe.c',
  'consumer_heartbeat.c',
  'find_coordinator.c',
  'handlers.c',
  'membership.c',
  'offset_changes.c',
  'offset_commit.c',
  'offset_delete.c',
  'offset_fetch.c',
  'txn_offset_commit.c',
)
