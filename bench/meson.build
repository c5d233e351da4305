yardstick = executable('yardstick', 'yardstick.cpp', dependencies: goro_dep)
executable('preemption', 'preemption.cpp', dependencies: goro_dep)
executable('wide', 'wide.cpp', dependencies: goro_dep, build_by_default: false)
executable('wide_io', 'wide_io.cpp', dependencies: goro_dep, build_by_default: false)
