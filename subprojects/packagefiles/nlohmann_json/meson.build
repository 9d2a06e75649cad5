project('nlohmann_json', 'cpp', version: '3.11.2')
meson.override_dependency('nlohmann_json',
  declare_dependency(include_directories: 'include'))
