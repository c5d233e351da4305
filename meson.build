project(
  'goro',
  'cpp',
  version: '0.1.1',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'buildtype=debugoptimized', 'warning_level=3'],
)

cpp = meson.get_compiler('cpp')
liburing_dep = dependency('liburing', version: '>=2.3', include_type: 'system')
fmt_dep = dependency('fmt', version: '>=9', include_type: 'system')
threads_dep = dependency('threads')

goro_dep = declare_dependency(
  include_directories: 'include',
  dependencies: [liburing_dep, fmt_dep, threads_dep],
)
meson.override_dependency('goro', goro_dep)

install_subdir('include/goro', install_dir: get_option('includedir'))
import('pkgconfig').generate(
  name: 'goro',
  description: 'Goroutines, channels and select for C++20',
  libraries: [liburing_dep, fmt_dep, threads_dep],
  install_dir: get_option('datadir') / 'pkgconfig',
)
subdir('cmake')

# The rest is for working on goro. Installing or using it builds none of this unless it is asked for.
testing = get_option('tests').allowed()
directories = []
foreach option, directory : {'samples': 'samples', 'benchmarks': 'bench', 'tests': 'test'}
  if get_option(option).disable_auto_if(not testing).allowed()
    directories += directory
  endif
endforeach
summary('Also building', directories.length() > 0 ? directories : 'nothing; see -Dtests=enabled')
if directories.length() == 0
  subdir_done()
endif

add_project_arguments('-Wconversion', '-Wshadow', language: 'cpp')
if cpp.get_id() == 'gcc' # It forgets, in a precompiled header, that goro.hpp turns this off.
  add_project_arguments('-Wno-subobject-linkage', language: 'cpp')
endif
fs = import('fs')

# Samples and tests share one compilation of the scheduler. Benchmarks compile their own.
separate_runtime = '-DGORO_SEPARATE_RUNTIME'
compiled_goro_dep = declare_dependency(
  compile_args: separate_runtime,
  dependencies: goro_dep,
  link_with: static_library(
    'runtime',
    'samples/runtime.cpp',
    cpp_args: separate_runtime,
    dependencies: goro_dep,
  ),
)

# Only <goro/tls.hpp> needs it.
openssl_dep = dependency(
  'openssl',
  version: '>=3',
  include_type: 'system',
  required: get_option('tests').enabled(),
)

foreach directory : directories
  subdir(directory)
endforeach
