# The crash cases simulate the disk, so its thousands of real syncs would only cost time.
log_env = import('fs').is_dir('/dev/shm') ? { 'TMPDIR': '/dev/shm' } : {}

test('log', executable('test_log',
  'disk.c',
  'fixture.c',
  'test_append.c',
  'test_compaction.c',
  'test_crashes.c',
  'test_manager.c',
  'test_move_races.c',
  'test_ordering.c',
  'test_producers.c',
  'test_read.c',
  'test_recovery.c',
  'test_tiered.c',
  'test_txn_index.c',
  include_directories: include_directories('../../../src/log'),
  dependencies: [unit_dep, log_dep],
), env: log_env, timeout: 900)

# The Python tests build these for themselves. They are named here for the linter.
shared_module('disk_shim', '../../support/disk/shim.c', build_by_default: false)
shared_module('disk_slow', '../../support/disk/slow.c', build_by_default: false)
shared_module('disk_old_kernel', '../../support/disk/old_kernel.c', build_by_default: false)
