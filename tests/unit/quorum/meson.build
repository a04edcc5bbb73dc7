quorum_tests = files('test_journal.c')
if libraft.found()
  quorum_tests += files('test_guards.c', 'test_membership.c', 'test_restart.c', 'test_wire.c')
endif

test('quorum', executable('test_quorum', quorum_tests,
  include_directories: include_directories('../../../src/quorum'),
  dependencies: [unit_dep, quorum_dep],
), timeout: 600)
