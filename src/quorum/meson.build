quorum_needs = [config_dep, log_dep, metadata_dep, metrics_dep, net_dep, record_dep]
quorum_sources = files(
  'archive.c',
  'describe.c',
  'enrolment.c',
  'fetch.c',
  'fetch_snapshot.c',
  'incarnations.c',
  'inspect.c',
  'ledger.c',
  'ledger_open.c',
  'log_dir_reports.c',
  'open.c',
  'quorum.c',
  'snapshotter.c',
  'sole_voter.c',
  'sync_mark.c',
  'voters.c',
)

# Earlier versions lack safety fixes. Without it, a quorum has one voter.
libraft = dependency('raft', version: '>=0.22.1', required: get_option('libraft'))
if libraft.found()
  quorum_needs += libraft
  quorum_sources += files(
    'consensus/consensus.c',
    'consensus/engine.c',
    'consensus/founding.c',
    'consensus/guards.c',
    'consensus/io.c',
    'consensus/peers.c',
    'consensus/progress_file.c',
    'consensus/raft_dir.c',
    'consensus/recovery.c',
    'consensus/roster.c',
    'consensus/salvage.c',
    'consensus/state.c',
    'consensus/wire.c',
  )
else
  quorum_sources += files('no_consensus.c')
endif

# Keeps the stand-in compiling, and known to the linter, in a build that has libraft.
static_library('no_consensus', 'no_consensus.c', dependencies: quorum_needs)

quorum_dep = declare_dependency(
  link_with: static_library('quorum', quorum_sources,
    include_directories: include_directories('.'),
    dependencies: [quorum_needs, dependency('jansson')],
  ),
  dependencies: quorum_needs,
)
