# One object file, linked both ways. Distributions ship no static fmt, so it is compiled in.
both_ways = get_option('b_sanitize') == 'none'
lock_hogs = executable(
  'lock_hogs',
  'lock_hogs.cpp',
  cpp_args: both_ways ? '-DFMT_HEADER_ONLY' : [],
  dependencies: both_ways ? goro_dep : compiled_goro_dep,
)
test('lock_hogs', lock_hogs, suite: 'unit', timeout: 180)

static_deps = [dependency('liburing', static: true, required: false), threads_dep]
links_statically = cpp.links(
  '#include <liburing.h>\nint main() { io_uring_queue_exit(nullptr); }',
  args: '-static',
  dependencies: static_deps,
  name: 'a static program with liburing',
)
if links_statically and both_ways
  static_lock_hogs = executable(
    'static_lock_hogs',
    objects: lock_hogs.extract_objects('lock_hogs.cpp'),
    dependencies: static_deps,
    link_args: '-static',
    link_language: 'cpp',
  )
  test('static_lock_hogs', static_lock_hogs, suite: 'unit', timeout: 180)
endif
