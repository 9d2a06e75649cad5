# A backend is a library, and a dependency that compiles link.cpp into each program that names it.
sorter_dep = declare_dependency(
  link_with: static_library('sorter', 'sorter.cpp', dependencies: engine_dep, kwargs: example_settings),
  sources: files('link.cpp'))

examples += executable('with_sorter', 'main.cpp', dependencies: cpu_deps + [sorter_dep], kwargs: example_settings)
