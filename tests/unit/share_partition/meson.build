test('share_partition', executable('test_share_partition',
  'fixture.c', 'test_partition.c', 'test_simulation.c',
  dependencies: [unit_dep, share_partition_dep],
), timeout: 600)
