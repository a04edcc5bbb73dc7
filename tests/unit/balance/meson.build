test('balance', executable('test_balance',
  'checks.c',
  'sample_cluster.c',
  'test_goals.c',
  'test_properties.c',
  dependencies: [unit_dep, balance_dep],
), timeout: 600)
