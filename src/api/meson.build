api_sources = files(
  'access.c',
  'dispatch.c',
  'envelope.c',
  'forward.c',
  'meter.c',
  'request.c',
  'table.c',
  'throttle.c',
)

# Each family adds its handlers to api_sources, and exports its rows as kl_<family>_apis.
families = 'FAMILY(envelope)'
foreach family : ['acl', 'admin', 'configs', 'data', 'discovery', 'group', 'quorum', 'quota', 'scram', 'txn']
  if import('fs').exists(family / 'meson.build')
    subdir(family)
    families += ' FAMILY(@0@)'.format(family)
  endif
endforeach

api_needs = []
foreach area : ['base', 'protocol', 'config', 'metrics', 'record', 'metadata', 'log', 'security', 'net', 'quorum', 'cluster', 'controller', 'replica', 'coordinator', 'group', 'txn']
  api_needs += get_variable(area + '_dep', [])
endforeach

api_dep = declare_dependency(
  link_with: static_library('api', api_sources,
    c_args: '-DKL_API_FAMILIES=' + families,
    dependencies: api_needs,
  ),
  dependencies: api_needs,
)
