# A program of its own, since it is built on the seam and linked with the wrappers. So it also
# compiles the scheduler for itself.
wrapped = '''
  _Znwm _Znam _ZnwmSt11align_val_t mmap64
  eventfd epoll_create1 timerfd_create timer_create socket pipe2 epoll_ctl epoll_wait
  io_uring_queue_init_params io_uring_get_events io_uring_enter2 io_uring_submit
  accept4 poll fsync recv recvmsg send sendmsg read write pread64 pwrite64
'''.split()

tiny_run_queue = custom_target(
  input: '../../include/goro/detail/sched/run_queue.hpp',
  output: 'tiny_run_queue.hpp',
  command: ['sed', 's/capacity = 256/capacity = 4/', '@INPUT@'],
  capture: true,
)

faults_test = executable(
  'faults_test',
  ['faults_test.cpp', 'injection.cpp', tiny_run_queue],
  # Fortified calls have other names, which are not wrapped.
  cpp_args: ['-U_FORTIFY_SOURCE', '-Wno-sign-conversion']
  + (openssl_dep.found() ? ['-DGORO_TEST_TLS'] : []),
  link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped),
  dependencies: [goro_dep, catch2_dep, openssl_dep, dependency('dl')],
  link_whole: test_main,
  override_options: ['optimization=0'],
)

foreach suffix, environment : each_backend
  test('faults_test' + suffix, faults_test, env: environment, suite: 'unit', timeout: 180)
endforeach
