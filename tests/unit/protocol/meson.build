test('protocol', executable('test_protocol',
  'sample.c',
  'test_decode.c',
  'test_encode.c',
  'test_every_schema.c',
  include_directories: protocol_private_headers,
  dependencies: [unit_dep, protocol_dep],
), timeout: 600)
