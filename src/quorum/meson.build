quorum_needs = [config_dep, log_dep, metadata_dep, metrics_dep, net_dep, record_dep]
quorum_sources = files(
  'backend_switch.c',
  'controller_registration.c',
  'handover/hand_back.c',
  'handover/quorum_state.c',
  'handover/start_check.c',
  'handover/stopped_log.c',
  'incarnations.c',
  'membership/greeting.c',
  'membership/recovery.c',
  'membership/voter_change.c',
  'membership/voter_registry.c',
  'membership/voters_record.c',
  'metadata_log/inspect.c',
  'metadata_log/log_fetcher.c',
  'metadata_log/metadata_log.c',
  'metadata_log/open.c',
  'metadata_log/snapshot_generator.c',
  'metadata_log/snapshot_store.c',
  'metadata_log/snapshot_writer.c',
  'metadata_log/synced_offset.c',
  'observers/describe_quorum.c',
  'observers/fetch.c',
  'observers/fetch_snapshot.c',
  'observers/log_dir_reports.c',
  'observers/observers.c',
  'open.c',
  'quorum.c',
  'raft_path.c',
  'sole_voter.c',
  'voters.c',
)

# Earlier versions lack safety fixes. Without libraft, a quorum can have only one voter.
libraft = dependency('raft', version: '>=0.22.1', required: get_option('libraft'))
if libraft.found()
  quorum_needs += libraft
  quorum_sources += files(
    'libraft/backend.c',
    'libraft/bootstrap.c',
    'libraft/catch_up.c',
    'libraft/disk_step.c',
    'libraft/founding.c',
    'libraft/inspect.c',
    'libraft/member.c',
    'libraft/io.c',
    'libraft/membership_change.c',
    'libraft/message_codec.c',
    'libraft/peers.c',
    'libraft/progress_file.c',
    'libraft/raft_dir.c',
    'libraft/segment_recovery.c',
    'libraft/state_transfer.c',
    'libraft/thread/elections.c',
    'libraft/thread/leadership_transfer.c',
    'libraft/thread/membership.c',
    'libraft/thread/messages.c',
    'libraft/thread/raft_thread.c',
    'libraft/thread/state_machine.c',
    'libraft/voter_recovery.c',
    'libraft/workarounds.c',
  )
else
  quorum_sources += files('no_libraft.c')
endif

# Compiles no_libraft.c in a build that has libraft too, so that it is built and linted.
static_library('no_libraft', 'no_libraft.c', include_directories: include_directories('.'),
  dependencies: quorum_needs)

quorum_dep = declare_dependency(
  link_with: static_library('quorum', quorum_sources,
    include_directories: include_directories('.'),
    dependencies: [quorum_needs, dependency('jansson')],
  ),
  dependencies: quorum_needs,
)
