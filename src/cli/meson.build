# meson puts a target beside the file that declares it, so the top level declares the executable.
cli_sources = files('main.c')
