project('server', 'cpp', default_options: ['cpp_std=c++20', 'buildtype=plain'])
executable('server', 'server.cpp', dependencies: dependency('goro'))
