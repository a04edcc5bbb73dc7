test('metadata', executable('test_metadata',
  'test_builder.c',
  'test_loader.c',
  'test_tree.c',
  dependencies: [unit_dep, metadata_dep],
), timeout: 600)
