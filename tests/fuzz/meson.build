fuzz_targets = [
  'backups',
  'batches',
  'controller',
  'coordinators',
  'keystores',
  'messages',
  'metadata',
  'objectstore',
  'peers',
  'phrases',
  'recovery',
  'remote',
  'remote_metadata',
  'requests',
  'sasl',
  'settings',
  'shares',
  'telemetry',
  'tokens',
]
if libraft.found()
  fuzz_targets += 'consensus'
endif

fuzz_sources = files(
  '../unit/protocol/sample.c',
  '../unit/remote/sample.c',
  'field_values.c',
  'fuzz.c',
  'isolation.c',
  'issuer.c',
  'message_generator.c',
  'mock_peers.c',
  'node.c',
  'peer_sockets.c',
  'reference_decoders.c',
  'server_thread.c',
  'topics.c',
)
fuzz_list = ''
foreach name : fuzz_targets
  fuzz_sources += files('targets' / name + '.c')
  fuzz_list += ' X(@0@)'.format(name)
endforeach

fuzz_includes = [
  include_directories('.', '../unit', '../../src', '../../src/quorum'),
  include_directories('../../src/backup', '../../src/objectstore'),
  protocol_private_headers,
]
fuzz_dep = declare_dependency(
  link_whole: static_library('fuzz', fuzz_sources,
    c_args: '-DFUZZ_TARGETS=' + fuzz_list,
    include_directories: fuzz_includes,
    dependencies: server_dep,
  ),
  link_args: '-Wl,--wrap=kl_url_fetch',
  include_directories: fuzz_includes,
  dependencies: [server_dep, cc.find_library('dl', required: false)],
)

# Every build compiles this, to keep it compiling; only scripts/fuzz links it.
fuzz_entry = static_library('libfuzzer_entry', 'libfuzzer.c', dependencies: fuzz_dep.partial_dependency(
  includes: true, compile_args: true, sources: true))
if get_option('libfuzzer')
  executable('fuzz', link_whole: fuzz_entry, link_args: '-fsanitize=fuzzer', dependencies: fuzz_dep)
endif

fuzz_replay = executable('replay', 'replay.c', dependencies: fuzz_dep)
foreach name : fuzz_targets
  findings = meson.current_source_dir() / 'findings' / name
  test('fuzz_' + name, fuzz_replay,
    args: [name] + (import('fs').is_dir(findings) ? [findings] : []),
    env: import('fs').is_dir('/dev/shm') ? { 'TMPDIR': '/dev/shm' } : {},
    timeout: 600,
  )
endforeach
