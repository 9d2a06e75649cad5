# Every path in these files is relative to the file, so an installation can be moved.
install_subdir('../include/engine', install_dir: get_option('includedir'), install_tag: 'devel')
if 'mpi' in backends
  install_subdir('../backends/mpi/include/engine', install_dir: get_option('includedir'), install_tag: 'devel')
endif

libdir = get_option('libdir')
libdir_to_prefix = ''
foreach folder : libdir.split('/')
  libdir_to_prefix += '../'
endforeach
settings = {
  'VERSION': meson.project_version(),
  'CFLAGS': ' '.join(system_args),
  'SHARED_SUFFIX': shared_suffix,
  'INCLUDEDIR': libdir_to_prefix + get_option('includedir'),
}

core_flags = (fmt_dep.type_name() == 'internal' ? [] : ['-lfmt']) + (has_images ? ['-ljpeg', '-lpng'] : [])
core_flags += ['-lzip', '-lz'] + runtime_flags + drop_unused + system_link_args
configure_file(input: 'engine.pc.in', output: 'engine.pc', install_dir: libdir / 'pkgconfig', install_tag: 'devel',
  configuration: settings + {'NAME': 'engine', 'DESCRIPTION': 'An embeddable tensor and graph engine', 'REQUIRES': '',
                             'OBJECT': '', 'STATIC_FLAGS': ' '.join(core_flags)})

cmake_backends = []
foreach name, backend : backends
  tag = backend.get('install_tag', 'devel')
  flags = ' '.join(backend.get('static_flags', []))
  link = static_library('link-' + name, '../backends' / name / 'link.cpp', include_directories: public_includes, pic: true)
  installed += custom_target(name + '.o', input: link.extract_all_objects(recursive: false), output: name + '.o',
    command: ['cp', '@INPUT@', '@OUTPUT@'], install: true, install_dir: libdir / 'engine', install_tag: tag)
  configure_file(input: 'engine.pc.in', output: 'engine-@0@.pc'.format(name), install_dir: libdir / 'pkgconfig', install_tag: tag,
    configuration: settings + {'NAME': 'engine-' + name, 'DESCRIPTION': 'The @0@ backend of engine'.format(name),
                               'REQUIRES': 'engine = ' + meson.project_version(),
                               'OBJECT': '${libdir}/engine/' + name + '.o', 'STATIC_FLAGS': flags})
  cmake_backends += '_engine_backend(@0@ @1@)'.format(name, flags)
endforeach

text_flags = '-lpcre2-8 -lutf8proc'
if has_text
  configure_file(input: 'engine.pc.in', output: 'engine-text.pc', install_dir: libdir / 'pkgconfig', install_tag: 'devel',
    configuration: settings + {'NAME': 'engine-text', 'DESCRIPTION': 'Tokenizers and language models for engine',
                               'REQUIRES': 'engine = ' + meson.project_version(), 'OBJECT': '', 'STATIC_FLAGS': text_flags})
endif

foreach name : ['engineConfig.cmake', 'engineConfigVersion.cmake']
  configure_file(input: name + '.in', output: name, format: 'cmake@', install_dir: libdir / 'cmake/engine', install_tag: 'devel',
    configuration: settings + {'STATIC_FLAGS': ' '.join(core_flags), 'TEXT_FLAGS': text_flags,
                               'BACKENDS': '\n'.join(cmake_backends)})
endforeach
