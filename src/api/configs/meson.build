api_sources += files(
  'alter.c',
  'apis.c',
  'broker_change.c',
  'describe.c',
  'list.c',
  'loggers.c',
  'resource.c',
)
