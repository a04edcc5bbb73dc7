test('tiering', executable('test_tiering',
  'fixture.c', 'test_index.c', 'test_records.c', 'test_retention.c', 'test_simulation.c',
  dependencies: [unit_dep, tiering_index_dep],
), timeout: 600)
