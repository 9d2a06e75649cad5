image_deps = [dependency('libjpeg', required: get_option('images')), dependency('libpng', required: get_option('images'))]
has_images = image_deps[0].found() and image_deps[1].found()

# Each folder is compiled as one unit; see `unity` in the top meson.build.
folders = {
  'platform': platform_sources,
  'core': ['cancellation', 'checked_cast', 'dim', 'dim_parser', 'dtype', 'error', 'log', 'memory', 'random',
    'revision', 'run_context', 'shape', 'streams', 'strides', 'tensor', 'tensor_handles', 'tensor_text',
    'thread_context'],
  'ir': ['attributes', 'control_ops', 'inference', 'ir', 'ir_text', 'linked_passes', 'operators', 'origin', 'stacks',
    'verifier'],
  'kernel': ['devices', 'kernel', 'ranks', 'selection'],
  'trace': ['apply', 'control', 'dependencies', 'eager', 'finite', 'function', 'gradient_region', 'graph',
    'provenance', 'recorder', 'replay', 'tape', 'tensor_copies', 'tracer', 'variables'],
  'ops': ['activation', 'adaptive_pooling', 'arithmetic', 'attention', 'batching', 'bits', 'clip', 'collectives',
    'composed_math', 'convolution', 'convolution_gradients', 'creation', 'define', 'detection', 'determinant',
    'einsum', 'fitting_branch', 'formulas', 'fourier', 'frozen_tensor', 'gathering', 'indexing', 'interpolation', 'layout', 'linalg',
    'line_loops', 'logic', 'matmul', 'movement', 'normalization', 'ordering', 'packing', 'parameter', 'phase',
    'pooling', 'precision', 'quantization', 'rearranging', 'recurrent', 'reduction', 'registry', 'rotary', 'routing',
    'row_loops', 'scan', 'scatter', 'shaping', 'softmax', 'sorting', 'splitting', 'statistics', 'strategy',
    'subscript', 'transcendental', 'trees', 'views', 'window'],
  'ops/factorizations': ['factorizations'],
  'passes': ['compact_weights', 'dead_code', 'fetch', 'finite_checks', 'function_values', 'fuse', 'half_floats', 'hoist',
    'merge_updates', 'patterns', 'quantized', 'rewriter', 'simplify'],
  'autodiff': ['activity', 'backward', 'backward_control', 'batcher', 'by_parts', 'custom_gradient', 'expand', 'grad',
    'gradient_sum', 'pullback', 'vmap'],
  'dist': ['agreement', 'annotations', 'gradient_sums', 'layout', 'partition', 'propagation', 'residence', 'serving',
    'strategies'],
  'runtime': ['arena', 'bounded_sizes', 'compiled_function', 'compiled_graph', 'concat_targets', 'device_sizes', 'direct_steps',
    'divergence', 'executable', 'frame', 'in_place', 'kernel_group', 'launch_schedule', 'pipeline', 'plan_builder',
    'planner', 'refits', 'routed_branches', 'run_state', 'session_state', 'state_lowering', 'transfers', 'variable_sharing'],
  'io': ['bytes', 'csv/rows', 'csv/table', 'debug/confinement', 'debug/dump', 'debug/print', 'external_data', 'files',
    'foreign', 'gguf/blocks', 'gguf/reader', 'gguf/writer', 'idioms', 'idx/idx', 'inspect', 'json/graph_reader', 'json/graph_writer', 'json/json', 'json/values',
    'numpy/npy', 'numpy/npz', 'obfuscation', 'protobuf/tensor_message', 'quantizer/layers', 'quantizer/quantizer',
    'safetensors/safetensors', 'safetensors/shards', 'trainable'],
  'io/mindspore': ['call_graph', 'carrier', 'ckpt', 'control', 'converter', 'elementwise', 'importer', 'indexing',
    'item', 'layers', 'proto', 'python', 'reductions', 'shapes', 'updates', 'windows'],
  'io/mindspore_export': ['lowering', 'operators', 'writer'],
  'io/onnx': ['attention', 'attributes', 'cases', 'classical', 'control', 'converter', 'elementwise', 'encoders',
    'experts', 'fused_attention', 'fused_layers', 'hosts', 'importer', 'indexing', 'item', 'labels', 'losses',
    'model', 'normalization', 'packing', 'products', 'proto', 'pytorch', 'quantization', 'quantized_layers', 'reader',
    'recurrent', 'reductions', 'repeat', 'resampling', 'resize', 'selection', 'sequences', 'shape_folder', 'shapes',
    'shared', 'signals', 'sources', 'tensors', 'trees', 'windows'],
  'io/onnx_export': ['lowering', 'messages', 'operators', 'quantization', 'writer'],
  'nn': ['boost', 'cell', 'cell_call', 'cell_graphs', 'cell_modes', 'cell_parallel', 'cell_parameters', 'cell_text',
    'containers', 'ctc', 'declared_inputs', 'fitting_replay', 'graph_cell', 'init', 'layers', 'logits', 'lora',
    'lora_graph', 'losses', 'normalization', 'producers', 'recurrent', 'running_cell', 'transformer'],
  'train': ['batch_feed', 'callbacks', 'checkpoint', 'dataset', 'epoch', 'learning_rate', 'loss_scale', 'metrics',
    'model', 'model_checkpoint', 'model_step', 'monitors', 'optimizer', 'optimizers', 'pretrained', 'process_group',
    'step', 'stepper', 'trained_weights'],
  'train/vision': ['image_folder', 'transforms', has_images ? 'decoders' : 'no_decoders'],
  'c': ['api'],
}
core_dependencies = [eigen_dep, fmt_dep, json_dep, protozero_dep, dependency('libzip'), dependency('zlib'), threads_dep]
core_dependencies += has_images ? image_deps : []

# The operators' plain loops are the only kernels of most dtypes. GCC's -O2 would not vectorise them.
vectorizable = cpp.get_supported_arguments('-fvect-cost-model=dynamic', '-fno-math-errno', '-fno-trapping-math')
folder_args = {'ops': vectorizable}

unit_args = own_code + separate_sections + (get_option('fuzz') ? ['-fsanitize=fuzzer-no-link'] : [])
unit_settings = {
  'include_directories': [public_includes, private_includes],
  'override_options': light_optimization + unity,
  'build_by_default': false,
  'pic': true,
}

core_objects = []
foreach folder, names : folders
  sources = []
  foreach name : names
    sources += folder / name + '.cpp'
  endforeach
  core_objects += static_library(folder.underscorify() + '_unit', sources,
    cpp_args: unit_args + folder_args.get(folder, []),
    dependencies: core_dependencies,
    kwargs: unit_settings).extract_all_objects(recursive: false)
endforeach

libraries = {'engine': {'objects': core_objects, 'dependencies': core_dependencies}}

subdir('text')
