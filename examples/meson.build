example_settings = {'override_options': get_option('optimization') == '3' ? ['optimization=1'] : [],
                    'link_args': program_link_args}

# These need data or a pretrained model; see `tools/dev example`.
foreach name : ['fashion_experts', 'fashion_cnn', 'finetune_resnet', 'mixture_of_experts']
  executable(name, name + '.cpp', dependencies: cpu_deps, kwargs: example_settings)
endforeach
foreach name : has_text ? ['chat', 'finetune_minilm', 'generate_gpt2'] : []
  executable(name, name + '.cpp', dependencies: cpu_deps + [engine_text_dep], kwargs: example_settings)
endforeach

# The tests run these.
examples = [executable('run_onnx', 'run_onnx.cpp', dependencies: [engine_dep, engine_simd_dep], kwargs: example_settings)]
foreach name : ['custom_operator', 'finetune', 'realtime', 'routed', 'serve']
  examples += executable(name, name + '.cpp', dependencies: cpu_deps + [threads_dep], kwargs: example_settings)
endforeach
subdir('backend')
if system == 'emscripten'
  subdir('web')
endif
