project('doctest', 'cpp', version: '2.4.9')
meson.override_dependency('doctest',
  declare_dependency(include_directories: '.'))
