project('klamm', 'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: [
    'c_std=c11',
    'warning_level=2',
    'buildtype=debugoptimized',
    'b_pie=true',
    'b_staticpic=true',
  ],
)

cc = meson.get_compiler('c')
python = find_program('python3')

add_project_arguments('-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64', language: 'c')
add_project_arguments(
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wmissing-prototypes',
    '-Wstrict-prototypes',
    '-Wformat=2',
    '-Wno-format-nonliteral',
    '-Wno-missing-field-initializers',
    '-Wvla',
    '-Werror=implicit-function-declaration',
    '-fno-semantic-interposition',
    '-fstack-protector-strong',
    '-fstack-clash-protection',
  ),
  language: 'c',
)
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')
if get_option('optimization') in ['2', '3'] and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
if get_option('audit')
  add_project_arguments('-DKL_AUDIT', language: 'c')
endif

public_headers = include_directories('include')

# Lowest layer first. Each area declares <area>_dep.
foreach area : [
  'base',
  'protocol', 'config', 'metrics', 'balance',
  'record', 'objectstore',
  'metadata', 'log',
  'security', 'telemetry', 'remote',
  'net',
  'quorum', 'cluster',
  'controller', 'replica',
  'coordinator',
  'share', 'tiering',
  'group', 'txn',
  'api', 'backup',
  'server',
  'cli',
]
  subdir('src' / area)
endforeach

klamm = executable('klamm',
  c_args: '-DKL_VERSION="@0@"'.format(meson.project_version()),
  dependencies: cli_dep,
  install: true,
)

subdir('config')
subdir('tests/unit')
subdir('tests/fuzz')
subdir('tests/bench')
