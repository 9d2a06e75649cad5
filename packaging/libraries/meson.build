# Each of `libraries` is compiled once, and linked both ways. library_deps has 'engine-static', 'engine-simd-shared'
# and so on.
linkages = system == 'emscripten' ? ['static'] : ['static', 'shared']
if 'shared' in linkages
  list_exports = [find_program('exports.py'), '--system', system, '--nm', find_program('nm')]
endif
exports_suffix = system == 'windows' ? '.def' : '.exports'

archives = {}
foreach name, library : libraries
  archives += {name: static_library(name, objects: library['objects'], pic: true,
    dependencies: library['dependencies'], link_with: name == 'engine' ? [] : archives['engine'],
    install: installs_libraries, install_tag: library.get('install_tag', 'devel'))}
endforeach

library_deps = {}
shared_libraries = []
foreach kind : linkages
  foreach name, library : libraries
    core = name == 'engine' ? [] : library_deps['engine-' + kind]
    public_dependencies = [core, library.get('public_dependencies', [])]
    if kind == 'static'
      linked = archives[name]
    else
      users = []
      foreach other, archive : name == 'engine' ? archives : {}
        users += other == name ? [] : archive
      endforeach
      exports = custom_target(name + exports_suffix, output: name + exports_suffix, capture: true,
        command: [list_exports, '--headers', meson.project_source_root() / 'include', '--own', archives[name],
                  '--users', users])
      linked = shared_library(name, objects: library['objects'],
        dependencies: [library['dependencies'], public_dependencies],
        link_args: [exports_option.format(exports.full_path()), shared_link_args], link_depends: exports,
        soversion: meson.project_version(),  # programs stay compatible as source, not as binaries
        install: installs_libraries or get_option('default_library') == 'shared',
        install_tag: library.get('install_tag', 'runtime'), install_rpath: own_folder)
      shared_libraries += linked
    endif
    installed += linked
    library_deps += {name + '-' + kind: declare_dependency(link_with: linked, dependencies: public_dependencies,
      include_directories: public_includes, sources: library.get('link_source', []),
      compile_args: system_args, link_args: kind == 'static' and name == 'engine' ? drop_unused + system_link_args : [])}
  endforeach
endforeach

# Another language loads a library and has no link line. So this one file has the C API and the CPU backends.
if 'shared' in linkages
  parts = [archives['engine']] + (has_text ? archives['engine-text'] : [])
  exports = custom_target('engine-c' + exports_suffix, output: 'engine-c' + exports_suffix, capture: true,
    command: [list_exports, '--own', parts])
  engine_c = shared_library('engine-c', objects: [core_objects, has_text ? text_objects : []],
    dependencies: [library_deps['engine-simd-static'], library_deps['engine-eigen-static'],
                   has_text ? text_dependencies : []],
    link_args: [exports_option.format(exports.full_path()), shared_link_args, own_runtime], link_depends: exports,
    install: installs_libraries, build_by_default: installs_libraries)
  installed += engine_c
endif
