test('txn', executable('test_txn',
  'rig.c', 'test_machine.c', 'test_simulation.c',
  dependencies: [unit_dep, txn_machine_dep],
), timeout: 600)
