# Meson puts a target's outputs in the directory that declares it, and the generated headers are
# included as klamm/protocol/messages/NAME.h.
protocol_dir = meson.project_source_root() / 'src' / 'protocol'
schema_files = []
message_outputs = ['tables.c', 'api_keys.h']
foreach name : schema_names
  schema_files += files(protocol_dir / 'schema' / name + '.schema')
  message_outputs += name + '.h'
endforeach

messages = custom_target(
  'messages',
  input: schema_files,
  output: message_outputs,
  command: [python, '-B', protocol_dir / 'generator' / 'generate.py', '@OUTDIR@', '@INPUT@'],
  depend_files: files(
    protocol_dir / 'generator' / 'generate.py',
    protocol_dir / 'generator' / 'headers.py',
    protocol_dir / 'generator' / 'schema.py',
    protocol_dir / 'generator' / 'tables.py',
  ),
)

message_tables = messages[0]
message_headers = []
foreach index : range(1, message_outputs.length())
  message_headers += messages[index]
endforeach
