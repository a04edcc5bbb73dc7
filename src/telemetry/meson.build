telemetry_needs = [config_dep, metadata_dep, metrics_dep, record_dep]

telemetry_dep = declare_dependency(
  link_with: static_library('telemetry',
    'otlp.c',
    'store.c',
    'subscription.c',
    dependencies: telemetry_needs,
  ),
  dependencies: telemetry_needs,
)
