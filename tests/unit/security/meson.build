test('security', executable('test_security',
  'test_authorizer.c',
  'test_client_quotas.c',
  'images.c',
  dependencies: [unit_dep, security_dep],
), timeout: 600)
