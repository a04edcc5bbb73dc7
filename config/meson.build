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

install_subdir('examples', install_dir: datadir / 'doc' / 'klamm')
install_subdir('monitoring', install_dir: datadir / 'doc' / 'klamm')
install_subdir('..' / 'docs', install_dir: datadir / 'doc' / 'klamm')
install_data('..' / 'CHANGELOG.md', install_dir: datadir / 'doc' / 'klamm')
install_data('..' / 'LICENSE', install_dir: datadir / 'doc' / 'klamm', rename: 'copyright')

# All that `meson install --no-rebuild` needs, which leaves out the Check suites.
alias_target('installable', klamm, generated)
