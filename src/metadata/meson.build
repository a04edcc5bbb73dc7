metadata_needs = [base_dep, protocol_dep, config_dep, record_dep]

metadata_dep = declare_dependency(
  link_with: static_library('metadata',
    'apply_nodes.c',
    'apply_security.c',
    'apply_settings.c',
    'apply_topics.c',
    'builder.c',
    'diff.c',
    'entries.c',
    'features.c',
    'image.c',
    'loader.c',
    'names.c',
    'queries.c',
    'records.c',
    'snapshot.c',
    'tree.c',
    'writer.c',
    dependencies: metadata_needs,
  ),
  dependencies: metadata_needs,
)
