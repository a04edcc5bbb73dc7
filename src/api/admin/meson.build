api_sources += files('apis.c', 'decide.c')
