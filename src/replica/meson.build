if not (is_variable('cluster_dep') and is_variable('log_dep'))
  subdir_done()
endif

replica_needs = [cluster_dep, config_dep, log_dep, metadata_dep, metrics_dep, net_dep, record_dep]

replica_dep = declare_dependency(
  link_with: static_library('replica',
    'append.c',
    'apply.c',
    'courier.c',
    'fetch.c',
    'fetch_read.c',
    'fetch_reply.c',
    'fetch_set.c',
    'fetcher.c',
    'fetcher_answer.c',
    'fetcher_session.c',
    'fetchers.c',
    'follow.c',
    'isr.c',
    'local_io.c',
    'log_chores.c',
    'partition.c',
    'patrol.c',
    'placements.c',
    'proposals.c',
    'replicas.c',
    'session_cache.c',
    'survey.c',
    'table.c',
    'throttle.c',
    'trim.c',
    'wakeup.c',
    'watch.c',
    dependencies: replica_needs,
  ),
  dependencies: replica_needs,
)
