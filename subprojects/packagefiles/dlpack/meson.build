project('dlpack', 'cpp', version: '0.6')
meson.override_dependency('dlpack',
  declare_dependency(include_directories: 'include'))
