# Each of these ends by itself. The tests run it and check the output that its last comment shows.
sample_files = [
  'blocking_calls.cpp',
  'leaks.cpp',
  'preemption.cpp',
]

# Under a sanitizer these are slow to compile, and the tests cover more.
if get_option('b_sanitize') == 'none'
  sample_files += [
    'tour/context_timeout.cpp',
    'tour/deep_recursion.cpp',
    'tour/goexit.cpp',
    'tour/hello.cpp',
    'tour/main_returns.cpp',
    'tour/num_goroutines.cpp',
    'tour/parallel_files.cpp',
    'tour/pipeline.cpp',
    'tour/procs.cpp',
    'tour/sleeping_loops.cpp',
    'tour/split_sum.cpp',
    'tour/wait_group.cpp',
    'tour/worker_pool.cpp',
    'tour/yield.cpp',
  ]
endif

# The same, run once on each backend.
io_sample_files = [
  'demo.cpp',
]

# These are only built here. Tests of their own drive them.
other_sample_files = [
  'squares.cpp',
]

subdir('servers')

# A precompiled header serves one target, so one target compiles every sample's object file.
all_sample_files = sample_files + io_sample_files + other_sample_files + server_files
sample_objects = static_library(
  'sample_objects',
  all_sample_files,
  cpp_pch: 'pch/samples_pch.hpp',
  dependencies: [compiled_goro_dep, http_deps],
  implicit_include_directories: false,  # Or a program named semaphore would hide <semaphore>.
  build_by_default: false,
)

samples = {}
foreach file : all_sample_files
  samples += {
    file: executable(
      fs.stem(file),
      objects: sample_objects.extract_objects(file),
      dependencies: [compiled_goro_dep, file == 'servers/http_server.cpp' ? http_deps : []],
      link_language: 'cpp',
    ),
  }
endforeach

subdir('embed')
