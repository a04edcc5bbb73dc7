cluster_needs = [config_dep, log_dep, metadata_dep, metrics_dep, net_dep, record_dep]

cluster_dep = declare_dependency(
  link_with: static_library('cluster',
    'backlog.c',
    'calls.c',
    'channel.c',
    'cluster.c',
    'download.c',
    'follower.c',
    'id_supply.c',
    'lease.c',
    'locator.c',
    'log_fetch.c',
    'peer_check.c',
    'predecessor.c',
    'registration.c',
    'scout.c',
    'sync.c',
    'topic_maker.c',
    dependencies: cluster_needs,
  ),
  dependencies: cluster_needs,
)
