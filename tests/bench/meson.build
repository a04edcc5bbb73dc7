# scripts/bench builds these, and the benchmarks load them.
foreach name : ['generator', 'locks']
  shared_module(name, name + '.c',
    name_prefix: '',
    dependencies: name == 'generator' ? dependency('openssl') : cc.find_library('dl', required: false),
    build_by_default: false,
  )
endforeach

executable('floor', 'floor.c',
  dependencies: [dependency('libisal'), dependency('openssl')],
  build_by_default: false,
)
executable('replica_floor', 'replica_floor.c',
  dependencies: dependency('libisal'),
  build_by_default: false,
)

executable('planner', 'planner.c', '../unit/balance/sample_cluster.c',
  include_directories: include_directories('../unit/balance'),
  dependencies: balance_dep,
  build_by_default: false,
)
