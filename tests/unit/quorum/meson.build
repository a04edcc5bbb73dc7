quorum_tests = files('test_raft_client.c')
if libraft.found()
  quorum_tests += files(
    'test_membership.c',
    'test_message_codec.c',
    'test_restart.c',
    'test_workarounds.c',
  )
endif

test('quorum', executable('test_quorum', quorum_tests,
  include_directories: include_directories('../../../src/quorum'),
  dependencies: [unit_dep, quorum_dep],
), timeout: 600)
