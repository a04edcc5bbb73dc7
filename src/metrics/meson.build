metrics_dep = declare_dependency(
  link_with: static_library('metrics',
    'cells.c',
    'document.c',
    'process.c',
    'registry.c',
    'scrape.c',
    dependencies: base_dep,
  ),
  dependencies: base_dep,
)
