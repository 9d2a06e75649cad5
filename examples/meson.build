foreach name : ['fashion_experts', 'fashion_cnn', 'finetune_minilm', 'generate_gpt2']
  executable(name, name + '.cpp', dependencies: cpu_deps, override_options: light_optimization)
endforeach
