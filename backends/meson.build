# Each backend is a library plus link.cpp, which its dependency compiles into the program that names it.
# That object refers to the backend's entry function, so no linker option is needed to keep the library.
backends = {
  'simd': {
    'dependencies': [dependency('libhwy', version: '>= 1.0.3', include_type: 'system')],
    'static_flags': ['-lhwy'],
    'args': vectorizable,
    # Clang takes over half an hour to optimise the microkernels with a sanitizer's checks in them.
    'options': cpp.get_id() == 'clang' and get_option('b_sanitize') != 'none' ? ['optimization=0'] : [],
    'sources': files(
      'simd/attention/attention.cpp',
      'simd/attention/attention_gradient.cpp',
      'simd/attention/rotary.cpp',
      'simd/backend.cpp',
      'simd/bounded_rows.cpp',
      'simd/compact_weights.cpp',
      'simd/conv/convolution.cpp',
      'simd/conv/decompositions.cpp',
      'simd/conv/expanded_depthwise.cpp',
      'simd/conv/integer_convolution.cpp',
      'simd/conv/planes.cpp',
      'simd/conv/weight_gradient.cpp',
      'simd/conv/window.cpp',
      'simd/conv/winograd.cpp',
      'simd/conv/winograd_gradient.cpp',
      'simd/elementwise/chain.cpp',
      'simd/elementwise/conversions.cpp',
      'simd/elementwise/levels.cpp',
      'simd/elementwise/look_up.cpp',
      'simd/elementwise/sparse_gradient.cpp',
      'simd/elementwise/weighted_gather.cpp',
      'simd/fusions.cpp',
      'simd/gemm/compact.cpp',
      'simd/gemm/contraction.cpp',
      'simd/gemm/epilogue.cpp',
      'simd/gemm/gemm.cpp',
      'simd/gemm/integer_product.cpp',
      'simd/gemm/matmul.cpp',
      'simd/gemm/recurrence.cpp',
      'simd/gemm/requantizer.cpp',
      'simd/gemm/schedule.cpp',
      'simd/isa/integer_kernels.cpp',
      'simd/norm/normalization.cpp',
      'simd/norm/reductions.cpp',
      'simd/norm/rows.cpp',
    ),
    # These enable instruction sets. Highway includes the last three once for each. They are never built for size.
    'own_units': files(
      'simd/isa/integer_arm.cpp',
      'simd/isa/integer_avx2.cpp',
      'simd/isa/integer_avx512.cpp',
      'simd/isa/integer_wasm.cpp',
      'simd/isa/low_precision.cpp',
      'simd/isa/microkernels.cpp',
      'simd/isa/wide_kernels.cpp',
    ),
  },
  'eigen': {
    'dependencies': [eigen_dep],
    'sources': files('eigen/backend.cpp', 'eigen/elementwise.cpp', 'eigen/products.cpp'),
  },
}

onednn_prefix = get_option('onednn_prefix')
onednn_args = onednn_prefix == '' ? [] : ['-isystem', onednn_prefix / 'include']
onednn_library = cpp.find_library('dnnl', dirs: onednn_prefix == '' ? [] : onednn_prefix / 'lib',
  has_headers: 'oneapi/dnnl/dnnl.hpp', header_args: onednn_args, required: get_option('onednn'))
if onednn_library.found()
  backends += {'onednn': {
    'dependencies': [onednn_library, declare_dependency(compile_args: onednn_args), dependency('openmp')],
    'static_flags': (onednn_prefix == '' ? [] : ['-L' + onednn_prefix / 'lib']) + ['-ldnnl', '-fopenmp'],
    'sources': files(
      'onednn/backend.cpp',
      'onednn/normalization.cpp',
      'onednn/pooling.cpp',
      'onednn/post_ops.cpp',
      'onednn/products.cpp',
      'onednn/recipe.cpp',
      'onednn/threads.cpp',
    ),
  }}
endif

mpi_library = dependency('ompi-c', version: '>= 4', include_type: 'system', required: get_option('mpi').require(system == 'linux'))
if mpi_library.found()
  mpi_dep = declare_dependency(dependencies: mpi_library, compile_args: '-DOMPI_SKIP_MPICXX',
    include_directories: include_directories('mpi/include'))
  backends += {'mpi': {
    'dependencies': [mpi_dep, dependency('threads')],
    'public_dependencies': [mpi_dep],
    'static_flags': ['-L' + mpi_library.get_variable('libdir'), '-lmpi'],
    'options': light_optimization,
    'sources': files('mpi/backend.cpp', 'mpi/notices.cpp', 'mpi/transfer.cpp', 'mpi/transport.cpp'),
  }}
endif

subdir('cuda')

foreach name, backend : backends
  dependencies = backend['dependencies'] + [fmt_dep]
  settings = {
    'include_directories': [public_includes, private_includes, include_directories('.')],
    'dependencies': dependencies,
    'cpp_args': own_code + separate_sections + backend.get('args', []),
    'build_by_default': false,
    'pic': true,
  }
  objects = [static_library(name + '_unit', backend['sources'], override_options: backend.get('options', []) + unity,
    kwargs: settings).extract_all_objects(recursive: false)]
  if 'own_units' in backend
    objects += static_library(name + '_own_units', backend['own_units'],
      override_options: (get_option('optimization') == 's' ? ['optimization=3'] : []) + backend.get('options', []),
      kwargs: settings).extract_all_objects(recursive: false)
  endif
  libraries += {'engine-' + name: backend + {'objects': objects, 'dependencies': dependencies,
                                             'link_source': files(name / 'link.cpp')}}
endforeach
