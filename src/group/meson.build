group_needs = [coordinator_runtime_dep]

# The state machine does no I/O, so its unit tests need nothing more.
group_machine_dep = declare_dependency(
  link_with: static_library('group',
    'admin_calls.c',
    'classic.c',
    'classic_calls.c',
    'expiry.c',
    'group.c',
    'groups.c',
    'member_calls.c',
    'offset_calls.c',
    'offsets.c',
    'protocols.c',
    'rebalance.c',
    'records.c',
    'shard.c',
    'subscriptions.c',
    'tally.c',
    dependencies: group_needs,
  ),
  dependencies: group_needs,
)

group_dep = declare_dependency(dependencies: [group_machine_dep, coordinator_dep])
