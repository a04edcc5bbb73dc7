test('group', executable('test_group',
  'classic.c',
  'fixture.c',
  'test_classic.c',
  'test_offsets.c',
  'test_random.c',
  'test_records.c',
  dependencies: [unit_dep, group_machine_dep],
), timeout: 600)
