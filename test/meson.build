# Each file is one Meson test, named after it, so file names must differ across folders.
test_files = [
]

# These run once on each backend.
io_test_files = [
]

catch2_dep = dependency('catch2', version: '>=2.13', required: get_option('tests'))
if not catch2_dep.found()
  subdir_done()
endif

# Version 2 compiles all of Catch2 here, which takes a minute if optimised.
test_main = static_library(
  'test_main',
  'main.cpp',
  dependencies: catch2_dep,
  override_options: ['optimization=0', 'debug=false'],
)

goro_test = executable(
  'goro_test',
  test_files + io_test_files,
  cpp_pch: 'pch/test_pch.hpp',
  dependencies: [goro_dep, catch2_dep],
  link_whole: test_main,
)

fs = import('fs')
catch2_args = ['--filenames-as-tags']
if catch2_dep.version().version_compare('<3')
  catch2_args += ['--warn', 'NoTests']
endif

foreach file : test_files + io_test_files
  foreach backend : file in io_test_files ? ['uring', 'epoll'] : ['']
    test(
      fs.stem(file) + (backend == '' ? '' : '@' + backend),
      goro_test,
      args: catch2_args + ['[#@0@]~[.]'.format(fs.stem(file))],
      env: backend == '' ? {} : {'GORO_BACKEND': backend},
      suite: 'unit',
      timeout: 180,
    )
  endforeach
endforeach
