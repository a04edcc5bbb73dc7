api_sources += files('apis.c')
