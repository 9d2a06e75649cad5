# Only the host's compiler is needed: NVRTC compiles device/ when a program runs.
cuda_prefix = get_option('nvidia_toolkit')
cuda_args = ['-isystem', cuda_prefix / 'include']
cuda_libraries = []
cuda_flags = ['-L' + cuda_prefix / 'lib64']
foreach name, header : {'cudart': 'cuda_runtime_api.h', 'nvrtc': 'nvrtc.h', 'cublasLt': 'cublasLt.h',
                        'cudnn': 'cudnn.h', 'nccl': 'nccl.h'}
  library = cpp.find_library(name, dirs: cuda_prefix / 'lib64', has_headers: header, header_args: cuda_args,
    required: get_option('cuda'))
  if not library.found()
    subdir_done()
  endif
  cuda_libraries += library
  cuda_flags += '-l' + name
endforeach
if not cpp.has_header_symbol('cuda_runtime_api.h', 'cudaLibraryGetKernel', args: cuda_args, required: get_option('cuda'))
  subdir_done()  # older than CUDA 12.8
endif

embedded = []
foreach name : ['kernel_call', 'elements', 'threads', 'map', 'reduce', 'rows', 'sorting', 'indexing', 'pooling',
                'products', 'attention']
  embedded += '{"' + name + '.cuh", R"header(' + import('fs').read('device' / name + '.cuh') + ')header"}'
endforeach

cuda_headers_dep = declare_dependency(compile_args: cuda_args)
backends += {'cuda': {
  'dependencies': [cuda_headers_dep],
  'public_dependencies': cuda_libraries,
  'static_flags': cuda_flags,
  'install_tag': 'cuda',
  'options': light_optimization,
  'sources': files(
    'arguments.cpp',
    'attention.cpp',
    'backend.cpp',
    'chain.cpp',
    'collectives.cpp',
    'communicator.cpp',
    'compiler.cpp',
    'convolution.cpp',
    'direct_convolution.cpp',
    'disk_cache.cpp',
    'dnn.cpp',
    'gpu.cpp',
    'indexing.cpp',
    'kernel_call.cpp',
    'map.cpp',
    'matmul.cpp',
    'movement.cpp',
    'pooling.cpp',
    'products.cpp',
    'reduction.cpp',
    'rows.cpp',
    'sorting.cpp',
    'stream.cpp',
  ) + configure_file(input: 'device_headers.cpp.in', output: 'device_headers.cpp',
                     configuration: {'HEADERS': ',\n'.join(embedded)}),
}}
