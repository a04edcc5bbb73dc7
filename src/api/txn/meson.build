api_sources += files(
  'add_partitions.c',
  'admin.c',
  'apis.c',
  'producer.c',
  'write_markers.c',
)
