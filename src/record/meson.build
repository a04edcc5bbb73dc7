record_needs = [
  base_dep,
  protocol_dep,
  dependency('snappy'),
  dependency('libisal'),
  dependency('liblz4'),
  dependency('libzstd'),
  dependency('zlib'),
]

record_dep = declare_dependency(
  link_with: static_library('record',
    'batch.c',
    'builder.c',
    'compressor.c',
    'control.c',
    'decompressor.c',
    'gzip_member.c',
    'reader.c',
    'strict/lz4_frame.c',
    'strict/zstd_frame.c',
    'strict/zstd_fse.c',
    'strict/zstd_literals.c',
    'strict/zstd_sequences.c',
    'validate.c',
    dependencies: record_needs,
  ),
  dependencies: record_needs,
)
