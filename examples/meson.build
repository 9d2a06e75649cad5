example_settings = {'override_options': get_option('optimization') == '3' ? ['optimization=1'] : []}

# These need data or a pretrained model; see `tools/dev example`.
foreach name : ['fashion_experts', 'fashion_cnn', 'finetune_resnet', 'mixture_of_experts']
  executable(name, name + '.cpp', dependencies: cpu_deps, kwargs: example_settings)
endforeach
foreach name : has_text ? ['chat', 'finetune_minilm', 'generate_gpt2'] : []
  executable(name, name + '.cpp', dependencies: cpu_deps + [engine_text_dep], kwargs: example_settings)
endforeach

# The tests run these.
examples = []
foreach name : ['custom_operator', 'finetune', 'realtime', 'routed', 'serve']
  examples += executable(name, name + '.cpp', dependencies: cpu_deps + [dependency('threads')], kwargs: example_settings)
endforeach
subdir('backend')
