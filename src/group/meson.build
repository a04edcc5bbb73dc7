group_needs = [coordinator_runtime_dep, dependency('libpcre2-8')]

# The state machine does no I/O, so its unit tests need nothing more.
group_machine_dep = declare_dependency(
  link_with: static_library('group',
    'admin_calls.c',
    'assignors.c',
    'classic.c',
    'classic_calls.c',
    'consumer.c',
    'consumer_heartbeat.c',
    'consumer_members.c',
    'consumer_records.c',
    'embedded.c',
    'expiry.c',
    'group.c',
    'group_coordinator.c',
    'member_calls.c',
    'migration.c',
    'mixed_calls.c',
    'offset_calls.c',
    'offsets.c',
    'pattern.c',
    'protocols.c',
    'rebalance.c',
    'reconcile.c',
    'records.c',
    'sets.c',
    'shard.c',
    'subscriptions.c',
    'target.c',
    dependencies: group_needs,
  ),
  dependencies: group_needs,
)

group_dep = declare_dependency(dependencies: [group_machine_dep, coordinator_dep])
