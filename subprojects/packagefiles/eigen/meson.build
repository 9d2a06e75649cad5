project('eigen', 'cpp', version: '3.4.0')
meson.override_dependency('eigen3',
  declare_dependency(include_directories: '.'))
