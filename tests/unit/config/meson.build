test('config', executable('test_config',
  'test_dynamic.c',
  'test_load.c',
  'test_node.c',
  'test_properties.c',
  'test_topic.c',
  'fixture.c',
  dependencies: [unit_dep, config_dep],
), timeout: 600)
