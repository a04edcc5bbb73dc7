test('replica', executable('test_replica',
  'test_isr.c',
  'test_isr_simulation.c',
  'test_session_cache.c',
  'test_throttle.c',
  'test_wakeup.c',
  dependencies: [unit_dep, replica_dep],
), timeout: 600)
