metrics_dep = declare_dependency(
  link_with: static_library('metrics',
    'document.c',
    'process.c',
    'refusals.c',
    'registry.c',
    'scrape.c',
    'thread_counters.c',
    dependencies: base_dep,
  ),
  dependencies: base_dep,
)
