enginectl_sources = files(
  'enginectl/bench.cpp',
  'enginectl/check.cpp',
  'enginectl/curves.cpp',
  'enginectl/diff.cpp',
  'enginectl/inputs.cpp',
  'enginectl/inspect.cpp',
  'enginectl/main.cpp',
  'enginectl/options.cpp',
  'enginectl/overwrites.cpp',
  'enginectl/profile.cpp',
  'enginectl/quantize.cpp',
  'enginectl/run.cpp',
  'enginectl/supervisor.cpp',
  'enginectl/train.cpp',
  'enginectl/train_data.cpp',
  'enginectl/train_recipe.cpp',
  'enginectl/train_report.cpp',
  'enginectl/weights.cpp',
)
enginectl_sources += (has_text ? files('enginectl/finetune.cpp', 'enginectl/language.cpp', 'enginectl/language_options.cpp')
                      : files('enginectl/no_language.cpp'))

benchmarks = []
if get_option('onnxruntime_headers') != ''
  variants = {'side_by_side': cpu_deps}
  if 'onednn' in backends
    variants += {'side_by_side_onednn': [engine_dep, engine_onednn_dep, engine_eigen_dep]}
  endif
  foreach name, dependencies : variants
    benchmarks += executable(name, 'bench/side_by_side.cpp',
      cpp_args: ['-isystem', get_option('onnxruntime_headers')],
      dependencies: dependencies + [fmt_dep, cpp.find_library('dl', required: false)],
      override_options: light_optimization,
      build_by_default: false)
  endforeach
endif

foreach name : ['function_values', 'scaling', 'train_steps', 'training_rules']
  benchmarks += executable(name, 'bench' / name + '.cpp',
    dependencies: cpu_deps + installed_mpi_deps + [fmt_dep],
    override_options: light_optimization,
    build_by_default: false)
endforeach
if host_machine.system() == 'linux' and host_machine.cpu_family() == 'x86_64'
  # It must start before the libraries that ask the CPU as they load.
  benchmarks += shared_module('hide_avx512', 'bench/hide_avx512.cpp', link_args: '-Wl,-z,initfirst',
    build_by_default: false)
endif
alias_target('benchmarks', benchmarks)

if 'cuda' in backends
  cublas_library = cpp.find_library('cublas', dirs: cuda_prefix / 'lib64')
  gpu_benchmarks = {}
  foreach name, source : {'gpu_speed': 'bench/gpu_speed.cpp', 'train_steps_cuda': 'bench/train_steps.cpp'}
    program = executable(name, source,
      dependencies: cpu_deps + [engine_cuda_dep, cuda_headers_dep, cublas_library, fmt_dep],
      override_options: light_optimization,
      build_by_default: false)
    gpu_benchmarks += {name: program}
  endforeach
endif
