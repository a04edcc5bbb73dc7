test('objectstore', executable('test_objectstore',
  'fixture.c',
  'test_directory.c',
  'test_operations.c',
  dependencies: [unit_dep, objectstore_dep],
), timeout: 600)
