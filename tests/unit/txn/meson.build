test('txn', executable('test_txn',
  'fixture.c', 'test_state_machine.c', 'test_simulation.c',
  dependencies: [unit_dep, txn_machine_dep],
), timeout: 600)
