# Each backend is a library plus link.cpp, which its dependency compiles into the program that names it.
# That object refers to the backend's entry function, so no linker option is needed to keep the library.
backends = {
  'simd': {
    'dependencies': [dependency('libhwy', version: '>= 1.0.3', include_type: 'system')],
    'sources': files(
      'simd/attention.cpp',
      'simd/backend.cpp',
      'simd/chain.cpp',
      'simd/contraction.cpp',
      'simd/convolution.cpp',
      'simd/epilogue.cpp',
      'simd/gemm.cpp',
      'simd/matmul.cpp',
      'simd/microkernels.cpp',
      'simd/normalization.cpp',
      'simd/rows.cpp',
      'simd/weight_gradient.cpp',
      'simd/window.cpp',
      'simd/winograd.cpp',
    ),
  },
  'eigen': {
    'dependencies': [eigen_dep],
    'sources': files('eigen/backend.cpp', 'eigen/elementwise.cpp', 'eigen/products.cpp'),
  },
}

backend_deps = {}
foreach name, backend : backends
  dependencies = backend['dependencies'] + [fmt_dep]
  archive = static_library('engine-' + name, backend['sources'],
    include_directories: [private_includes, include_directories('.')],
    dependencies: dependencies + [library_deps['static']],
    pic: true)
  shared = shared_library('engine-' + name,
    objects: archive.extract_all_objects(recursive: false),
    dependencies: dependencies + [library_deps['shared']])
  foreach kind, library : {'static': archive, 'shared': shared}
    backend_deps += {name + '-' + kind: declare_dependency(
      link_with: library, sources: files(name / 'link.cpp'), dependencies: library_deps[kind])}
  endforeach
endforeach
