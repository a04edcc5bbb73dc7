backup_needs = [group_dep, share_dep, remote_dep, tiering_index_dep, objectstore_dep]

backup_dep = declare_dependency(
  link_with: static_library('backup',
    'format/archive.c',
    'format/folder.c',
    'format/metadata.c',
    'format/secrets.c',
    'restore/directories.c',
    'restore/internal_topics.c',
    'restore/new_metadata.c',
    'restore/plan.c',
    'restore/restore.c',
    'restore/saved_state.c',
    'restore/segments.c',
    'save/lost_metadata.c',
    'save/offsets.c',
    'save/owner.c',
    'save/saver.c',
    include_directories: include_directories('.'),
    dependencies: backup_needs,
  ),
  dependencies: backup_needs,
)
