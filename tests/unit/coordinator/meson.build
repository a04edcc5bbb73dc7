test('coordinator', executable('test_coordinator',
  'rig.c',
  'stand_ins.c',
  'test_alarms.c',
  'test_hash.c',
  'test_runtime.c',
  dependencies: [unit_dep, coordinator_runtime_dep],
), timeout: 600)
