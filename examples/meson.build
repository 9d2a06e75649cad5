foreach name : ['fashion_experts', 'fashion_cnn', 'finetune_minilm']
  executable(name, name + '.cpp', dependencies: cpu_deps, override_options: light_optimization)
endforeach
