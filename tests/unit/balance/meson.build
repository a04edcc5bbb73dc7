test('balance', executable('test_balance',
  'checks.c',
  'sample_cluster.c',
  'test_goals.c',
  'test_properties.c',
  dependencies: [unit_dep, balance_dep],
), timeout: 600)

test('balancer_policy', executable('test_balancer_policy',
  'sample_cluster.c',
  'test_policy.c',
  dependencies: [unit_dep, controller_core_dep],
), timeout: 600)
