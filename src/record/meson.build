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
    'compression/compressor.c',
    'compression/decompressor.c',
    'compression/gzip_member.c',
    'control.c',
    'portability/lz4_frame.c',
    'portability/zstd_frame.c',
    'portability/zstd_fse.c',
    'portability/zstd_literals.c',
    'portability/zstd_sequences.c',
    'reader.c',
    'validate.c',
    dependencies: record_needs,
  ),
  dependencies: record_needs,
)
