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
    'apply_config.c',
    'broker_role.c',
    'controller_role.c',
    'credential_watch.c',
    'events.c',
    'executor_metrics.c',
    'health/checks.c',
    'health/node_health.c',
    'health/quorum_poll.c',
    'http/cluster_page.c',
    'http/connections_page.c',
    'http/endpoint.c',
    'loops.c',
    'preflight.c',
    'reconfigure.c',
    'server.c',
    'systemd_notify.c',
    status_page,
    dependencies: server_needs,
  ),
  dependencies: server_needs,
)
