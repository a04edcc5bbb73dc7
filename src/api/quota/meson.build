api_sources += files('apis.c', 'describe.c')
