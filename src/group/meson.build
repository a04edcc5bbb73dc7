group_needs = [coordinator_runtime_dep, dependency('libpcre2-8')]

# The state machine does no I/O, so its unit tests need nothing more.
group_machine_dep = declare_dependency(
  link_with: static_library('group',
    'admin_requests.c',
    'assignor/uniform.c',
    'classic/classic_group.c',
    'classic/protocols.c',
    'classic/rebalance.c',
    'classic/requests.c',
    'consumer/classic_codec.c',
    'consumer/classic_requests.c',
    'consumer/consumer_group.c',
    'consumer/consumer_records.c',
    'consumer/heartbeat.c',
    'consumer/membership.c',
    'consumer/migration.c',
    'consumer/reconciliation.c',
    'consumer/sets.c',
    'consumer/target_assignment.c',
    'group.c',
    'group_coordinator.c',
    'membership_requests.c',
    'offsets/expiration.c',
    'offsets/offsets.c',
    'offsets/requests.c',
    'pattern.c',
    'records.c',
    'shard.c',
    'subscriptions.c',
    dependencies: group_needs,
  ),
  dependencies: group_needs,
)

group_dep = declare_dependency(dependencies: [group_machine_dep, coordinator_dep])
