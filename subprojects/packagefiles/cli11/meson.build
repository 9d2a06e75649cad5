project('cli11', 'cpp', version: '2.1.2')
meson.override_dependency('CLI11',
  declare_dependency(include_directories: 'include'))
