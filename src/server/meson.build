server_needs = [api_dep, dependency('jansson'), dependency('libmicrohttpd')]

server_dep = declare_dependency(
  link_with: static_library('server',
    'apply.c',
    'broker_role.c',
    'controller_role.c',
    'events.c',
    'http.c',
    'http_connections.c',
    'reconfigure.c',
    'server.c',
    dependencies: server_needs,
  ),
  dependencies: server_needs,
)
