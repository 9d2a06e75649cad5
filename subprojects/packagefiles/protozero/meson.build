project('protozero', 'cpp', version: '1.7.1')
meson.override_dependency('protozero',
  declare_dependency(include_directories: 'include'))
