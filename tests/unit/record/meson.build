test('record', executable('test_record',
  'test_batch.c',
  'test_validate.c',
  dependencies: [unit_dep, record_dep],
), timeout: 600)
