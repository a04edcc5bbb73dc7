if not (is_variable('log_dep') and is_variable('metadata_dep') and is_variable('net_dep'))
  subdir_done()
endif

quorum_needs = [config_dep, log_dep, metadata_dep, metrics_dep, net_dep, record_dep]
quorum_sources = files(
  'archive.c',
  'describe.c',
  'fetch.c',
  'fetch_snapshot.c',
  'ledger.c',
  'ledger_open.c',
  'no_consensus.c',
  'open.c',
  'quorum.c',
  'snapshotter.c',
  'sole_voter.c',
)

quorum_dep = declare_dependency(
  link_with: static_library('quorum', quorum_sources,
    dependencies: [quorum_needs, dependency('jansson')],
  ),
  dependencies: quorum_needs,
)
