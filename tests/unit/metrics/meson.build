test('metrics', executable('test_metrics',
  'test_metrics.c',
  dependencies: [unit_dep, metrics_dep],
), timeout: 600)
