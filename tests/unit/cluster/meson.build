test('cluster', executable('test_cluster',
  'test_locator.c',
  'test_uncommitted_batches.c',
  include_directories: include_directories('../../../src/cluster'),
  dependencies: [unit_dep, cluster_dep],
), timeout: 600)
