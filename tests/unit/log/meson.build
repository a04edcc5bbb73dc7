test('log', executable('test_log',
  'disk.c',
  'rig.c',
  'test_append.c',
  'test_crashes.c',
  'test_read.c',
  dependencies: [unit_dep, log_dep],
), timeout: 900)
