enginectl_sources = files(
  'enginectl/bench.cpp',
  'enginectl/check.cpp',
  'enginectl/curves.cpp',
  'enginectl/inputs.cpp',
  'enginectl/inspect.cpp',
  'enginectl/main.cpp',
  'enginectl/profile.cpp',
  'enginectl/run.cpp',
  'enginectl/train.cpp',
  'enginectl/train_data.cpp',
  'enginectl/train_report.cpp',
)

if get_option('onnxruntime_headers') != ''
  executable('side_by_side', 'bench/side_by_side.cpp',
    cpp_args: ['-isystem', get_option('onnxruntime_headers')],
    dependencies: cpu_deps + [fmt_dep, cpp.find_library('dl', required: false)],
    override_options: light_optimization,
    build_by_default: false)
endif

foreach name : ['train_steps', 'training_rules']
  executable(name, 'bench' / name + '.cpp',
    dependencies: cpu_deps + [fmt_dep],
    override_options: light_optimization,
    build_by_default: false)
endforeach
