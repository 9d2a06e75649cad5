project('engine', 'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2', 'default_library=static'])

cpp = meson.get_compiler('cpp')
system = host_machine.system()

# Header-only dependencies fall back on the wraps in subprojects/.
eigen_dep = dependency('eigen3', version: '>= 3.4', include_type: 'system')
json_dep = dependency('nlohmann_json', version: '>= 3.11', include_type: 'system')
fmt_dep = dependency('fmt', version: '>= 9', include_type: 'system')
# Debian's protozero and doctest have no pkg-config file.
protozero_dep = (cpp.has_header('protozero/pbf_reader.hpp') ? declare_dependency()
                 : dependency('protozero', include_type: 'system'))

# The vector kernels are in the backends. Elsewhere -O3 would only cost build time and size.
light_optimization = get_option('optimization') == '3' ? ['optimization=2'] : []

# Most of a file's compile time goes into headers and templates that its neighbours need too. So a target's files
# are compiled as one unit, and no two of them may give one name to different things.
unity = ['unity=on', 'unity_size=100']

public_includes = include_directories('include')
private_includes = include_directories('src')

# Errors name the lines of the program that calls us, not ours.
own_code = ['-DENGINE_NO_CALL_SITES']
installs_libraries = not meson.is_subproject()
installed = []

subdir('src/platform')
subdir('src')
subdir('backends')
subdir('packaging/libraries')

# What a program links: the library and the backends that it wants, such as [engine_dep, engine_simd_dep].
linkage = get_option('default_library') == 'shared' ? 'shared' : 'static'
engine_dep = library_deps['engine-' + linkage]
engine_simd_dep = library_deps['engine-simd-' + linkage]
engine_eigen_dep = library_deps['engine-eigen-' + linkage]
meson.override_dependency('engine', engine_dep)
meson.override_dependency('engine-simd', engine_simd_dep)
meson.override_dependency('engine-eigen', engine_eigen_dep)
cpu_deps = [engine_dep, engine_simd_dep, engine_eigen_dep]
installed_cpu_deps = cpu_deps
if 'onednn' in backends
  engine_onednn_dep = library_deps['engine-onednn-' + linkage]
  meson.override_dependency('engine-onednn', engine_onednn_dep)
  installed_cpu_deps += engine_onednn_dep
endif

installed_text_deps = []
if has_text
  engine_text_dep = library_deps['engine-text-' + linkage]
  meson.override_dependency('engine-text', engine_text_dep)
  installed_text_deps += engine_text_dep
endif

installed_mpi_deps = []
if 'mpi' in backends
  engine_mpi_dep = library_deps['engine-mpi-' + linkage]
  meson.override_dependency('engine-mpi', engine_mpi_dep)
  installed_mpi_deps += engine_mpi_dep
endif

if 'cuda' in backends
  engine_cuda_dep = library_deps['engine-cuda-' + linkage]
  meson.override_dependency('engine-cuda', engine_cuda_dep)
endif

if not meson.is_subproject()
  subdir('packaging')
  subdir('tools')
  # Defined here so that they land at the top of the build folder.
  enginectl_deps = (installed_cpu_deps + installed_mpi_deps + installed_text_deps
                    + [fmt_dep, json_dep, dependency('CLI11', version: '>= 2.1', include_type: 'system')])
  enginectl = executable('enginectl', enginectl_sources, program_sources,
    include_directories: private_includes,
    cpp_args: own_code + ['-DENGINE_VERSION="@0@"'.format(meson.project_version())],
    link_args: program_link_args,
    install: true,
    dependencies: enginectl_deps,
    override_options: light_optimization + unity)
  installed += enginectl
  if 'cuda' in backends
    enginectl_cuda = executable('enginectl-cuda', objects: enginectl.extract_all_objects(recursive: false),
      dependencies: enginectl_deps + [engine_cuda_dep], install: true, install_tag: 'cuda')
    installed += enginectl_cuda
  endif
  alias_target('installed', installed)
  subdir('examples')
  if get_option('tests')
    subdir('tests')
  endif
endif
