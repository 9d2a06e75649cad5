test_options = ['werror=false'] + (get_option('optimization') == '3' ? ['optimization=0'] : [])

doctest_dep = (cpp.has_header('doctest/doctest.h') ? declare_dependency()
               : dependency('doctest', include_type: 'system'))
dlpack_dep = cpp.has_header('dlpack/dlpack.h') ? declare_dependency() : dependency('dlpack', include_type: 'system')

# One object file, linked against each set of backends in both ways, with the options that drop unused code.
probe = static_library('probe', 'backends/link_probe.cpp',
  include_directories: public_includes, override_options: test_options, build_by_default: false)
probes = []
foreach kind : linkages
  foreach names : [[], ['simd'], ['eigen'], ['eigen', 'simd']]
    dependencies = [library_deps['engine-' + kind]]
    foreach name : names
      dependencies += library_deps['-'.join('engine', name, kind)]
    endforeach
    probes += executable('-'.join(['probe', kind] + names),
      objects: probe.extract_all_objects(recursive: false),
      dependencies: dependencies,
      link_args: drop_unused,
      build_by_default: false)
  endforeach
endforeach

test_header_deps = [engine_dep.partial_dependency(includes: true), eigen_dep, fmt_dep, json_dep, protozero_dep, doctest_dep,
                    dlpack_dep, dependency('libhwy'), dependency('libzip'), dependency('zlib'), threads_dep]
test_header_deps += has_images ? image_deps : []
# The tests call internal functions, which the shared libraries do not export.
static_deps = []
foreach name : ['engine', 'engine-simd', 'engine-eigen', 'engine-onednn', 'engine-text']
  static_deps += library_deps.get(name + '-static', [])
endforeach
static_cpu_deps = [static_deps[0], static_deps[1], static_deps[2]]
test_settings = {
  'cpp_args': [
    '-DBUILD_FOLDER="@0@"'.format(meson.project_build_root()),
    '-DSOURCE_FOLDER="@0@"'.format(meson.project_source_root()),
    '-DONNX_TESTDATA="@0@"'.format(get_option('onnx_testdata')),
    '-DHOST_SYSTEM="@0@"'.format(system),
    '-DLAUNCHER="@0@"'.format(meson.get_external_property('launcher', '')),
    '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
    '-DHAS_IMAGES=@0@'.format(has_images.to_int()),
    '-DHAS_TEXT=@0@'.format(has_text.to_int()),
    '-DHAS_MPI=@0@'.format(installed_mpi_deps.length()),
    '-DHAS_CUDA=@0@'.format(('cuda' in backends).to_int()),
  ],
  'include_directories': [private_includes, include_directories('.', '../backends')],
  'dependencies': [static_deps, test_header_deps],
  'link_args': own_runtime + program_link_args,
  'override_options': test_options,
  'build_by_default': false,
}

# It has a parallel region of its own.
onednn_test = static_library('onednn_test', 'backends/onednn_test.cpp', kwargs: test_settings + {
  'dependencies': [engine_dep, doctest_dep] + ('onednn' in backends ? [dependency('openmp')] : [])})
onednn_test_object = onednn_test.extract_objects('backends/onednn_test.cpp')

# Each folder is compiled as one unit, as in src/.
folders = {
  'platform': ['parallel_test', 'partition_test', 'unicode_test'] + (system == 'linux' ? ['linux_test'] : []),
  'core': ['checked_cast_test', 'dim_test', 'host_test', 'tensor_test'],
  'ir': ['graph_test'],
  'trace': ['constants_test', 'control_test', 'routing_test'],
  'ops': ['clip_test', 'debug_test', 'everyday_test', 'linalg_test', 'number_test', 'quantization_test',
    'subscript_test', 'values_test'],
  'passes': ['half_floats_test', 'passes_test', 'patterns_test', 'random_graph_test'],
  'autodiff': ['control_test', 'grad_test', 'kinks_test', 'operator_table_test'],
  'dist': ['jobs_test'],
  'runtime': ['debugging_test', 'kernel_contract_test', 'loop_cost_test', 'runtime_test', 'state_test'],
  'io': ['csv/csv_test', 'gguf_test', 'json/graph_files_test',
    'obfuscation_test', 'onnx_export/export_test', 'quantizer_test',
    'saving_test', 'tensor_files_test'],
  'io/mindspore': ['ckpt_test', 'export_test', 'mindir_test'],
  'io/onnx': ['classical_test', 'control_test', 'converters_test', 'fused_test', 'import_test', 'operators_test',
    'quantization_test', 'shapes_test', 'structure_test', 'training_test', 'weights_test'],
  'nn': ['cell_test', 'hooks_test', 'layers_test', 'lora_test', 'losses_test', 'members_test', 'mistakes_test'],
  'train': ['checkpoint_test', 'dataset_test', 'images_test', 'logits_test', 'model_test', 'monitors_test',
    'optimizer_test', 'pretrained_test', 'safe_step_test', 'step_test'],
  'c': ['api_test'] + (has_text ? ['text_test'] : []),
  'interop': ['interop_test'],
  'backends': ['attention_test', 'compact_weights_test', 'integer_test', 'linking_test', 'operator_table_test',
    'training_test'],
  'cuda': ['pack_test', 'programs_test'],
  'tools': ['data_test', 'enginectl_test', 'overwrites_test', 'train_results_test', 'train_test'],
  'survival': ['exhaustion_test', 'limits_test'],
}
if has_text
  folders += {'text': ['finetune_test', 'generation_test', 'models', 'tokenizer_test']}
endif
test_objects = [onednn_test_object]
foreach folder, names : folders
  sources = []
  foreach name : names
    sources += folder / name + '.cpp'
  endforeach
  test_objects += static_library(folder.underscorify() + '_unit', sources,
    kwargs: test_settings + {'dependencies': test_header_deps, 'override_options': test_options + unity},
  ).extract_all_objects(recursive: false)
endforeach

tests = executable('engine_tests',
  'examples_test.cpp',
  'fuzz/exercise.cpp',
  'fuzz/regression_test.cpp',
  'ops/operator_table.cpp',
  'promises/api_test.cpp',
  'promises/stored_data_test.cpp',
  'support/allocations.cpp',
  'support/gradients.cpp',
  'support/main.cpp',
  'support/onnx_export.cpp',
  'support/testing.cpp',
  'support' / family + '.cpp',
  'platform' / family + '_test.cpp',
  objects: test_objects,
  kwargs: test_settings)

support_objects = tests.extract_objects('ops/operator_table.cpp', 'support/allocations.cpp', 'support/gradients.cpp',
                                        'support/main.cpp', 'support/testing.cpp', 'support' / family + '.cpp')
rank_objects = []

# The tests start this one through mpirun.
if 'mpi' in backends
  rank_sources = files('dist/collectives_ranks.cpp', 'dist/data_parallel_ranks.cpp', 'dist/faults_ranks.cpp',
                       'dist/placement_ranks.cpp', 'dist/sharding_ranks.cpp')
  rank_tests = executable('rank_tests', rank_sources, objects: support_objects,
    kwargs: test_settings + {'dependencies': static_cpu_deps + [library_deps['engine-mpi-static'], fmt_dep, doctest_dep]})
  rank_objects = rank_tests.extract_objects(rank_sources)
  probes += rank_tests
endif

if 'cuda' in backends
  subdir('cuda')
endif

# The manual's C++ samples must compile.
pages = []
foreach page : ['guide/backends', 'guide/cells', 'guide/coming-from', 'guide/debugging', 'guide/distributed',
                'guide/embedding', 'guide/getting-started', 'guide/gpu', 'guide/gradients', 'guide/graphs', 'guide/tensors',
                'guide/training', 'guide/models', 'guide/quantization', 'guide/serving', 'guide/language-models',
                'reference/mindspore', 'reference/onnx']
  pages += files('../docs' / page + '.md')
endforeach
samples = static_library('samples',
  custom_target('samples.cpp', input: pages + files('../README.md'), output: 'samples.cpp',
    command: [find_program('docs/extract_samples.py'), '@INPUT@'], capture: true),
  dependencies: [engine_dep, eigen_dep, dlpack_dep], override_options: ['optimization=0', 'warning_level=0'], build_by_default: false)

test('engine', tests, depends: probes + examples + [enginectl, samples], timeout: 1200)
alias_target('test-programs', tests, enginectl, probes, 'shared' in linkages ? [engine_c, shared_libraries] : [], examples, samples)

if get_option('fuzz')
  executable('fuzzer', 'fuzz/fuzzer.cpp', 'fuzz/mutator.cpp', objects: tests.extract_objects('fuzz/exercise.cpp'),
    dependencies: static_deps + [json_dep, protozero_dep], link_args: '-fsanitize=fuzzer',
    build_by_default: false)
endif

# The kernels' tests alone, for builds that are slow to make or to run.
executable('kernel_tests',
  ['backends/attention_test.cpp', 'backends/compact_weights_test.cpp', 'backends/integer_test.cpp',
   'backends/operator_table_test.cpp', 'ops/operator_table.cpp', 'ops/quantization_test.cpp', 'ops/values_test.cpp',
   'passes/patterns_test.cpp', 'support/allocations.cpp', 'support/gradients.cpp', 'support/main.cpp', 'support/testing.cpp',
   'support' / family + '.cpp'],
  objects: onednn_test_object,
  kwargs: test_settings)
