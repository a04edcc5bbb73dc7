api_sources = files(
  'access.c',
  'cost.c',
  'dispatch.c',
  'envelope.c',
  'fanout.c',
  'forward.c',
  'meter.c',
  'request.c',
  'table.c',
  'throttle.c',
)

# Each family adds its handlers to api_sources, and its rows to the list in table.c.
foreach family : [
  'acl',
  'admin',
  'configs',
  'data',
  'discovery',
  'group',
  'quorum',
  'quota',
  'sasl',
  'scram',
  'txn',
]
  subdir(family)
endforeach

api_needs = [cluster_dep, controller_dep, group_dep, net_dep, quorum_dep, replica_dep, security_dep, txn_dep]

api_dep = declare_dependency(
  link_with: static_library('api', api_sources, dependencies: api_needs),
  dependencies: api_needs,
)
