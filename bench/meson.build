yardstick = executable('yardstick', 'yardstick.cpp', dependencies: goro_dep)
executable('preemption', 'preemption.cpp', dependencies: goro_dep)
