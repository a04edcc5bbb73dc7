test('cluster', executable('test_cluster',
  'test_backlog.c',
  'test_locator.c',
  include_directories: include_directories('../../../src/cluster'),
  dependencies: [unit_dep, cluster_dep],
), timeout: 600)
