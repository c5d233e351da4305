samples = {'squares': executable('squares', 'squares.cpp', dependencies: goro_dep)}
