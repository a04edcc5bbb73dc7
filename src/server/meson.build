server_needs = [api_dep, dependency('libmicrohttpd')]

status_page = custom_target('status_page',
  input: files(
    'status/embed.py',
    'status/metrics.js',
    'status/page.css',
    'status/page.html',
    'status/page.js',
    'status/view.js',
  ),
  output: 'status_page.c',
  command: [python, '@INPUT@', '@OUTPUT@'],
)

server_dep = declare_dependency(
  link_with: static_library('server',
    'apply.c',
    'broker_role.c',
    'controller_role.c',
    'events.c',
    'health.c',
    'http.c',
    'http_cluster.c',
    'http_connections.c',
    'loops.c',
    'node_health.c',
    'notify.c',
    'quorum_poll.c',
    'preflight.c',
    'reconfigure.c',
    'server.c',
    status_page,
    dependencies: server_needs,
  ),
  dependencies: server_needs,
)
