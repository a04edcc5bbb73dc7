# The headers of this directory are generated, and land in its twin under the build directory.
schema_names = [
  'add_offsets_to_txn',
  'add_partitions_to_txn',
  'allocate_producer_ids',
  'alter_client_quotas',
  'alter_configs',
  'alter_partition',
  'alter_partition_reassignments',
  'alter_replica_log_dirs',
  'alter_user_scram_credentials',
  'api_versions',
  'assign_replicas_to_dirs',
  'broker_heartbeat',
  'broker_registration',
  'consumer_group_describe',
  'consumer_group_heartbeat',
  'consumer_protocol',
  'control_records',
  'controller_registration',
  'create_acls',
  'create_partitions',
  'create_topics',
  'delete_acls',
  'delete_groups',
  'delete_records',
  'delete_topics',
  'describe_acls',
  'describe_client_quotas',
  'describe_cluster',
  'describe_configs',
  'describe_groups',
  'describe_log_dirs',
  'describe_producers',
  'describe_quorum',
  'describe_topic_partitions',
  'describe_transactions',
  'describe_user_scram_credentials',
  'elect_leaders',
  'end_txn',
  'envelope',
  'fetch',
  'fetch_snapshot',
  'find_coordinator',
  'group_records',
  'headers',
  'heartbeat',
  'incremental_alter_configs',
  'init_producer_id',
  'join_group',
  'leave_group',
  'list_config_resources',
  'list_groups',
  'list_offsets',
  'list_partition_reassignments',
  'list_transactions',
  'metadata',
  'metadata_records',
  'offset_commit',
  'offset_delete',
  'offset_fetch',
  'offset_for_leader_epoch',
  'principal',
  'produce',
  'sasl_authenticate',
  'sasl_handshake',
  'sync_group',
  'txn_offset_commit',
  'txn_records',
  'unregister_broker',
  'unregister_controller',
  'update_features',
  'write_txn_markers',
]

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
  command: [find_program('python3'), '-B', protocol_dir / 'generator' / 'generate.py', '@OUTDIR@', '@INPUT@'],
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
