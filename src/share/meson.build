share_dep = declare_dependency(
  link_with: static_library('share',
    'config.c',
    dependencies: coordinator_dep,
  ),
  dependencies: coordinator_dep,
)
