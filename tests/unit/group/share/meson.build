test('share_coordinators', executable('test_share_coordinators',
  '../fixture.c',
  'state_shard.c',
  'test_groups.c',
  'test_state.c',
  dependencies: [unit_dep, group_machine_dep, share_machine_dep],
), timeout: 600)
