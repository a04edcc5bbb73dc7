test('base', executable('test_base',
  'test_address.c',
  'test_containers.c',
  'test_executor.c',
  'test_file.c',
  'test_loop.c',
  'test_text.c',
  dependencies: [unit_dep, base_dep],
), timeout: 600)
