api_sources += files(
  'api_versions.c',
  'apis.c',
  'auto_create.c',
  'describe_cluster.c',
  'describe_topic_partitions.c',
  'metadata.c',
  'placement.c',
)
