security_needs = [config_dep, metadata_dep, metrics_dep]

security_dep = declare_dependency(
  link_with: static_library('security',
    'acl.c',
    'authorizer.c',
    'client_quotas.c',
    dependencies: security_needs,
  ),
  dependencies: security_needs,
)
