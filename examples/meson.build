routed_network = executable('routed_network', 'routed_network.cpp', dependencies: cpu_deps)
