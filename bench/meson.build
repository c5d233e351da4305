# Under a sanitizer they are not timed, and only the yardstick is run.
timed = get_option('b_sanitize') == 'none'
yardstick = executable('yardstick', 'yardstick.cpp', dependencies: timed ? goro_dep : compiled_goro_dep)
executable('preemption', 'preemption.cpp', dependencies: goro_dep, build_by_default: timed)
executable('floor', 'floor.cpp', dependencies: goro_dep, build_by_default: false)
executable('wide', 'wide.cpp', dependencies: goro_dep, build_by_default: false)
if openssl_dep.found()
  executable('wide_io', 'wide_io.cpp', dependencies: [goro_dep, openssl_dep], build_by_default: false)
endif
