check = dependency('check', required: get_option('unit_tests'))
if not check.found()
  subdir_done()
endif

# Gives each area's executable its main(), which runs the cases that its files declare.
unit_dep = declare_dependency(
  link_with: static_library('unit', 'unit.c', dependencies: [check, base_dep]),
  include_directories: include_directories('.'),
  dependencies: [check, base_dep],
)

foreach area : [
  'base',
  'protocol',
  'config',
  'metrics',
  'balance',
  'record',
  'objectstore',
  'metadata',
  'log',
  'security',
  'remote',
  'net',
  'quorum',
  'cluster',
  'controller',
  'replica',
  'coordinator',
  'group',
  'share_partition',
  'tiering',
  'txn',
]
  subdir(area)
endforeach
