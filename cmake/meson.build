# The CMake package. Installing it needs no CMake.
cmake_dir = get_option('datadir') / 'cmake' / 'goro'
install_data('goro-target.cmake', install_dir: cmake_dir)
foreach file : ['goro-config.cmake', 'goro-config-version.cmake']
  configure_file(
    input: file + '.in',
    output: file,
    configuration: {
      'version': meson.project_version(),
      'cmake_dir': get_option('prefix') / cmake_dir,
      'include_dir': get_option('prefix') / get_option('includedir'),
    },
    install_dir: cmake_dir,
  )
endforeach
