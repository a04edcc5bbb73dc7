cluster_needs = [config_dep, log_dep, metadata_dep, metrics_dep, net_dep, record_dep]

cluster_dep = declare_dependency(
  link_with: static_library('cluster',
    'auto_topic_creation.c',
    'broker/broker_lifecycle.c',
    'broker/peer_check.c',
    'broker/predecessor.c',
    'broker/registration.c',
    'calls.c',
    'cluster.c',
    'controller/channel.c',
    'controller/discovery.c',
    'controller/locator.c',
    'controller/log_fetch.c',
    'metadata/metadata_fetcher.c',
    'metadata/metadata_sync.c',
    'metadata/snapshot_download.c',
    'metadata/uncommitted_batches.c',
    'producer_id_manager.c',
    dependencies: cluster_needs,
  ),
  dependencies: cluster_needs,
)
