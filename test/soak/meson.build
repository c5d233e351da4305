# For scripts/soak, and built only by it.
foreach file : get_variable('server_files', [])
  executable(
    'restless_' + fs.stem(file),
    meson.project_source_root() / 'samples' / file,
    cpp_args: ['-include', meson.current_source_dir() / 'unrest.hpp'],
    dependencies: [compiled_goro_dep, http_deps],
    build_by_default: false,
  )
endforeach
