# Each file is one Meson test, named after it, so file names must differ across folders.
test_files = [
  'base/result_test.cpp',
  'runtime/dump_test.cpp',
  'runtime/foreign_test.cpp',
  'runtime/run_test.cpp',
  'runtime/suspects_test.cpp',
  'runtime/trace_test.cpp',
  'sched/preemption_test.cpp',
  'sched/queues_test.cpp',
  'sched/scheduler_test.cpp',
  'sync/channel_test.cpp',
  'sync/context_test.cpp',
  'sync/group_test.cpp',
  'sync/locks_test.cpp',
  'sync/select_test.cpp',
  'sync/time_test.cpp',
  'task/task_test.cpp',
  'testing/corpus_test.cpp',
  'testing/property_test.cpp',
  'testing/simulate_test.cpp',
]

# These run once on each backend.
io_test_files = [
  'io/file_test.cpp',
  'io/stream_test.cpp',
  'net/reactor_test.cpp',
  'net/socket_test.cpp',
  'runtime/embed_test.cpp',
  'runtime/shutdown_test.cpp',
  'sync/cancel_race_test.cpp',
]

if openssl_dep.found()
  io_test_files += 'tls/tls_test.cpp'
endif

# The suffix of a test's name, and its environment.
any_backend = {'': {}}
each_backend = {'@epoll': {'GORO_BACKEND': 'epoll'}}

uring_probe = '''
  #include <liburing.h>
  int main() {
    io_uring ring;
    return io_uring_queue_init(8, &ring, IORING_SETUP_COOP_TASKRUN) != 0;
  }
'''
uring_probed = cpp.run(uring_probe, dependencies: liburing_dep, name: 'io_uring is allowed')
if uring_probed.compiled() and uring_probed.returncode() != 0
  warning('The kernel refuses io_uring here, so I/O is tested on epoll alone')
else
  each_backend += {'@uring': {'GORO_BACKEND': 'uring'}}
endif

subdir('install')
subdir('programs')
subdir('sched')
subdir('soak')

catch2_dep = dependency(
  'catch2',
  version: '>=2.13',
  include_type: 'system',
  required: get_option('tests'),
)
if not catch2_dep.found()
  subdir_done()
endif

# Version 2 compiles all of Catch2 here, which takes a minute if optimised or sanitized.
test_main = static_library(
  'test_main',
  'main.cpp',
  cpp_args: '-fno-sanitize=all',
  dependencies: catch2_dep,
  override_options: ['optimization=0', 'debug=false'],
)

# Over a third of a test file's code is templates that the others compile too.
test_sources = test_files + io_test_files
if get_option('merge_tests')
  # These check the names of their own functions, to which merging would add a namespace.
  test_sources = ['runtime/dump_test.cpp', 'runtime/trace_test.cpp']
  units = {'first': [], 'second': []}
  foreach file : test_files + io_test_files
    if file not in test_sources
      unit = file.split('/')[0] in ['sync', 'task', 'base'] ? 'first' : 'second'
      units += {unit: units[unit] + file}
    endif
  endforeach
  foreach unit, members : units
    test_sources += custom_target(
      input: members,
      output: unit + '_tests.cpp',
      command: [find_program('../scripts/merge'), '@INPUT@'],
      capture: true,
    )
  endforeach
endif

goro_test = executable(
  'goro_test',
  test_sources,
  cpp_pch: 'pch/test_pch.hpp',
  cpp_args: '-Wno-sign-conversion', # Tests index with int. Only Clang's -Wconversion minds.
  dependencies: [compiled_goro_dep, catch2_dep, openssl_dep],
  link_whole: test_main,
)

catch2_args = ['--filenames-as-tags']
if catch2_dep.version().version_compare('<3')
  catch2_args += ['--warn', 'NoTests']
endif

longest = ['preemption_test', 'task_test', 'reactor_test', 'embed_test', 'scheduler_test']

foreach file : test_files + io_test_files
  foreach suffix, environment : file in io_test_files ? each_backend : any_backend
    test(
      fs.stem(file) + suffix,
      goro_test,
      args: catch2_args + ['[#@0@]~[.]'.format(fs.stem(file))],
      env: environment,
      priority: fs.stem(file) in longest ? 1 : 0,
      suite: 'unit',
      timeout: 180,
    )
  endforeach
endforeach

subdir('faults')

# A program of its own, unoptimised and not built for ASan, since Asio is slow to compile.
has_asio = cpp.has_header('asio/cancellation_signal.hpp', required: get_option('tests'))
if has_asio and not get_option('b_sanitize').contains('address')
  asio_test = executable(
    'asio_test',
    'runtime/asio_test.cpp',
    dependencies: [compiled_goro_dep, catch2_dep],
    link_whole: test_main,
    override_options: ['optimization=0'],
  )
  test('asio_test', asio_test, suite: 'unit', timeout: 180)
endif
