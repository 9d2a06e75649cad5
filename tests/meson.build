test_options = ['werror=false'] + (get_option('optimization') == '3' ? ['optimization=1'] : [])

doctest_dep = (cpp.has_header('doctest/doctest.h') ? declare_dependency()
               : dependency('doctest', include_type: 'system'))

# One object file, linked against each set of backends in both ways, with the options that drop unused code.
probe = static_library('probe', 'backends/link_probe.cpp',
  include_directories: public_includes, override_options: test_options, build_by_default: false)
probes = []
foreach kind : ['static', 'shared']
  foreach names : [[], ['simd'], ['eigen'], ['eigen', 'simd']]
    dependencies = [library_deps[kind]]
    foreach name : names
      dependencies += backend_deps[name + '-' + kind]
    endforeach
    probes += executable('-'.join(['probe', kind] + names),
      objects: probe.extract_all_objects(recursive: false),
      dependencies: dependencies,
      link_args: ['-Wl,--as-needed', '-Wl,--gc-sections'],
      build_by_default: false)
  endforeach
endforeach

test_settings = {
  'cpp_args': [
    '-DBUILD_FOLDER="@0@"'.format(meson.project_build_root()),
    '-DSOURCE_FOLDER="@0@"'.format(meson.project_source_root()),
    '-DONNX_TESTDATA="@0@"'.format(get_option('onnx_testdata')),
    '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
    '-DHAS_MPI=@0@'.format(installed_mpi_deps.length()),
    '-DHAS_CUDA=@0@'.format(('cuda' in backends).to_int()),
  ],
  'include_directories': private_includes,
  'dependencies': installed_cpu_deps + [eigen_dep, fmt_dep, json_dep, protozero_dep, doctest_dep,
                            dependency('libhwy'), dependency('libzip'), dependency('zlib'), dependency('threads')],
  'override_options': test_options,
  'build_by_default': false,
}

# It has a parallel region of its own.
onednn_test = static_library('onednn_test', 'backends/onednn_test.cpp', kwargs: test_settings + {
  'dependencies': [engine_dep, doctest_dep] + ('onednn' in backends ? [dependency('openmp')] : [])})
onednn_test_object = onednn_test.extract_objects('backends/onednn_test.cpp')

tests = executable('engine_tests',
  'autodiff/control_test.cpp',
  'autodiff/grad_test.cpp',
  'autodiff/kinks_test.cpp',
  'autodiff/operator_table_test.cpp',
  'backends/linking_test.cpp',
  'backends/operator_table_test.cpp',
  'c/api_test.cpp',
  'core/checked_cast_test.cpp',
  'core/dim_test.cpp',
  'core/host_test.cpp',
  'core/tensor_test.cpp',
  'cuda/programs_test.cpp',
  'dist/jobs_test.cpp',
  'examples_test.cpp',
  'fuzz/exercise.cpp',
  'fuzz/regression_test.cpp',
  'interop/interop_test.cpp',
  'io/csv/csv_test.cpp',
  'io/json/graph_files_test.cpp',
  'io/mindspore/ckpt_test.cpp',
  'io/mindspore/mindir_test.cpp',
  'io/obfuscation_test.cpp',
  'io/onnx/control_test.cpp',
  'io/onnx/import_test.cpp',
  'io/onnx/operators_test.cpp',
  'io/onnx/shapes_test.cpp',
  'io/onnx/structure_test.cpp',
  'io/onnx/training_test.cpp',
  'io/onnx/weights_test.cpp',
  'io/onnx_export/export_test.cpp',
  'io/saving_test.cpp',
  'io/tensor_files_test.cpp',
  'ir/graph_test.cpp',
  'nn/cell_test.cpp',
  'nn/hooks_test.cpp',
  'nn/layers_test.cpp',
  'nn/losses_test.cpp',
  'nn/members_test.cpp',
  'ops/clip_test.cpp',
  'ops/debug_test.cpp',
  'ops/number_test.cpp',
  'ops/operator_table.cpp',
  'ops/values_test.cpp',
  'passes/half_floats_test.cpp',
  'passes/passes_test.cpp',
  'passes/patterns_test.cpp',
  'passes/random_graph_test.cpp',
  'platform/parallel_test.cpp',
  'platform/process_test.cpp',
  'promises/api_test.cpp',
  'promises/stored_data_test.cpp',
  'runtime/debugging_test.cpp',
  'runtime/loop_cost_test.cpp',
  'runtime/runtime_test.cpp',
  'support/allocations.cpp',
  'support/gradients.cpp',
  'support/main.cpp',
  'support/onnx_export.cpp',
  'support/testing.cpp',
  'survival/exhaustion_test.cpp',
  'survival/limits_test.cpp',
  'tools/data_test.cpp',
  'tools/enginectl_test.cpp',
  'tools/overwrites_test.cpp',
  'tools/train_results_test.cpp',
  'tools/train_test.cpp',
  'trace/constants_test.cpp',
  'trace/control_test.cpp',
  'train/checkpoint_test.cpp',
  'train/dataset_test.cpp',
  'train/logits_test.cpp',
  'train/model_test.cpp',
  'train/optimizer_test.cpp',
  'train/safe_step_test.cpp',
  'train/step_test.cpp',
  objects: onednn_test_object,
  kwargs: test_settings)

support_objects = tests.extract_objects('ops/operator_table.cpp', 'support/allocations.cpp', 'support/gradients.cpp',
                                        'support/main.cpp', 'support/testing.cpp')
rank_objects = []

# The tests start this one through mpirun.
if 'mpi' in backends
  rank_sources = files('dist/collectives_ranks.cpp', 'dist/data_parallel_ranks.cpp', 'dist/faults_ranks.cpp',
                       'dist/placement_ranks.cpp', 'dist/sharding_ranks.cpp')
  rank_tests = executable('rank_tests', rank_sources, objects: support_objects,
    kwargs: test_settings + {'dependencies': cpu_deps + [engine_mpi_dep, fmt_dep, doctest_dep]})
  rank_objects = rank_tests.extract_objects(rank_sources)
  probes += rank_tests
endif

if 'cuda' in backends
  subdir('cuda')
endif

# The manual's C++ samples must compile.
pages = []
foreach page : ['backends', 'cells', 'coming-from', 'debugging', 'distributed', 'embedding', 'getting-started', 'gpu',
                'gradients', 'graphs', 'mindspore', 'onnx', 'tensors', 'training']
  pages += files('../docs' / page + '.md')
endforeach
samples = static_library('samples',
  custom_target('samples.cpp', input: pages + files('../README.md'), output: 'samples.cpp',
    command: [find_program('docs/extract_samples.py'), '@INPUT@'], capture: true),
  dependencies: [engine_dep, eigen_dep], override_options: ['optimization=0', 'warning_level=0'], build_by_default: false)

test('engine', tests, depends: probes + examples + [enginectl, samples], timeout: 1200)
alias_target('test-programs', tests, enginectl, probes, examples, samples)

if get_option('fuzz')
  executable('fuzzer', 'fuzz/fuzzer.cpp', 'fuzz/mutator.cpp', objects: tests.extract_objects('fuzz/exercise.cpp'),
    dependencies: cpu_deps + [json_dep, protozero_dep], link_args: '-fsanitize=fuzzer', build_by_default: false)
endif

# The kernels' tests alone, for builds that are slow to make or to run.
executable('kernel_tests',
  ['backends/operator_table_test.cpp', 'ops/operator_table.cpp', 'ops/values_test.cpp',
   'passes/patterns_test.cpp', 'support/allocations.cpp', 'support/gradients.cpp', 'support/main.cpp', 'support/testing.cpp'],
  objects: onednn_test_object,
  kwargs: test_settings)
