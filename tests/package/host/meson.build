project('host', 'cpp', default_options: ['cpp_std=c++20'])

executable('host', 'host.cpp', dependencies: [dependency('engine'), dependency('engine-simd')])
