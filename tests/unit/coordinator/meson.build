test('coordinator', executable('test_coordinator',
  'fakes.c',
  'fixture.c',
  'test_hash.c',
  'test_runtime.c',
  'test_timers.c',
  dependencies: [unit_dep, coordinator_runtime_dep],
), timeout: 600)
