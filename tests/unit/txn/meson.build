test('txn', executable('test_txn',
  'test_machine.c',
  dependencies: [unit_dep, txn_machine_dep],
), timeout: 600)
