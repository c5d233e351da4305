yardstick = executable('yardstick', 'yardstick.cpp', dependencies: goro_dep)
