# scripts/bench builds these, and the benchmarks load them.
foreach name : ['generator', 'locks']
  shared_module(name, name + '.c',
    name_prefix: '',
    dependencies: cc.find_library('dl', required: false),
    build_by_default: false,
  )
endforeach
