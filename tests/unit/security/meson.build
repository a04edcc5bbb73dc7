test('security', executable('test_security',
  'test_authorizer.c',
  'test_client_quotas.c',
  'test_logins.c',
  'test_names.c',
  'images.c',
  include_directories: include_directories('../../../src/security'),
  dependencies: [unit_dep, security_dep],
), timeout: 600)
