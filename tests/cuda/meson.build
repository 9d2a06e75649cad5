# The same suites, linked once against NVIDIA's libraries and once against the emulator.
gpu_settings = test_settings + {
  'cpp_args': test_settings['cpp_args'] + ['-DHOST_COMPILER="@0@"'.format(cpp.cmd_array()[-1])],
  'include_directories': [private_includes, include_directories('..', '../../backends', '../../tools')],
}
gpu_test_deps = static_cpu_deps + [library_deps.get('engine-mpi-static', []), cuda_headers_dep, fmt_dep, doctest_dep]
gpu_suites = files('models_gpu.cpp', 'operators_gpu.cpp', 'runtime_gpu.cpp', 'training_gpu.cpp')
if has_text
  gpu_suites += files('../text/models.cpp', 'language_gpu.cpp')
  gpu_test_deps += [library_deps['engine-text-static'], json_dep]
endif

gpu_tests = executable('gpu_tests', gpu_suites, 'nvrtc_real.cpp', objects: [support_objects, rank_objects],
  kwargs: gpu_settings + {'dependencies': gpu_test_deps + [library_deps['engine-cuda-static']]})

emulator = static_library('emulator',
  'emulator/blas.cpp',
  'emulator/compiler.cpp',
  'emulator/dnn.cpp',
  'emulator/memory.cpp',
  'emulator/nccl.cpp',
  'emulator/streams.cpp',
  'emulator/threads.cpp',
  kwargs: gpu_settings + {'dependencies': [engine_dep, cuda_headers_dep, fmt_dep],
                          'override_options': ['werror=false'] + light_optimization})
emulated_cuda_dep = declare_dependency(link_whole: emulator,
  dependencies: [library_deps['engine-cuda-static'].partial_dependency(links: true, sources: true),
                 cpp.find_library('dl', required: false)])

probes += [
  gpu_tests,
  enginectl_cuda,
  executable('emulated_gpu_tests', 'traffic_emulated.cpp',
    objects: [gpu_tests.extract_objects(gpu_suites), support_objects, rank_objects],
    kwargs: gpu_settings + {'dependencies': gpu_test_deps + [emulated_cuda_dep]}),
  executable('emulated_enginectl', objects: enginectl.extract_all_objects(recursive: false),
    dependencies: enginectl_deps + [emulated_cuda_dep], build_by_default: false),
]
foreach name, program : gpu_benchmarks
  executable('emulated_' + name, objects: program.extract_all_objects(recursive: false),
    dependencies: cpu_deps + [emulated_cuda_dep, fmt_dep], build_by_default: false)
endforeach
