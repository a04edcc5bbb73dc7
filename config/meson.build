# What `meson install` puts beside the binary.
datadir = get_option('datadir')
generated = []

if meson.can_run_host_binaries()
  generated += custom_target('man_page',
    output: 'klamm.1',
    command: [klamm, '--reference', 'man'],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )
  generated += custom_target('completion',
    output: 'klamm',
    command: [klamm, '--reference', 'bash'],
    capture: true,
    install: true,
    install_dir: datadir / 'bash-completion' / 'completions',
  )
endif

# The manual and all that it links to, laid out as in the source tree so that the links resolve.
docdir = datadir / 'doc' / 'klamm'
foreach folder : ['chart', 'compose', 'examples', 'monitoring']
  install_subdir(folder, install_dir: docdir / 'config')
endforeach
install_subdir('..' / 'docs', install_dir: docdir)
foreach page : [
  'CHANGELOG.md',
  'LICENSE',
  'README.md',
  'src/protocol/schema/README.md',
  'tests/support/README.md',
]
  install_data('..' / page, install_dir: docdir, rename: page)
endforeach
install_data('..' / 'LICENSE', install_dir: docdir, rename: 'copyright')

# All that `meson install --no-rebuild` needs, which leaves out the Check suites.
alias_target('installable', klamm, generated)
