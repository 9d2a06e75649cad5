# The sources and the options that differ from system to system.
family = system == 'windows' ? 'windows' : 'posix'
platform_sources = ['atomic_file', 'cpu_features', 'file', 'file_access', 'thread_pool', 'type_name']
platform_sources += [family / 'memory', family / 'paths', family / 'process', family / 'system_file']
platform_sources += system == 'linux' ? ['linux/cpus', 'linux/mapping'] : ['without_linux']

# A static program keeps only the functions that it can reach.
separate_sections = ['-ffunction-sections', '-fdata-sections']
drop_unused = ['-Wl,--gc-sections']
# For shared libraries.
exports_option = '-Wl,--version-script=@0@'
shared_link_args = ['-Wl,-z,nodelete']  # see `stay_loaded`
own_folder = '$ORIGIN'
shared_suffix = '.so'
# Takes the C++ runtime into the file.
own_runtime = []
# What a C program adds to link the static libraries.
runtime_flags = ['-pthread', '-lstdc++', '-lm']

# What the library, and every program that links it, must be built with.
system_args = []
system_link_args = []
# For our own command-line programs.
program_link_args = []

if system == 'windows'
  separate_sections = ['-ffunction-sections']  # with the other, zeros would take room in the file
  exports_option = '@0@'
  shared_link_args = []
  own_runtime = ['-static']
  shared_suffix = '.dll.a'
  add_project_arguments('-Wa,-mbig-obj', language: 'cpp')
  if cpp.get_id() == 'gcc' and host_machine.cpu_family() == 'x86_64'
    # GCC aligns the stack to only 16 bytes there, and still spills AVX registers with aligned moves.
    add_project_arguments('-Wa,-muse-unaligned-vector-move', language: 'cpp')
  endif
elif system == 'darwin'
  drop_unused = ['-Wl,-dead_strip']
  exports_option = '-Wl,-exported_symbols_list,@0@'
  shared_link_args = []
  own_folder = '@loader_path'
  shared_suffix = '.dylib'
  runtime_flags = ['-lc++']
elif system == 'emscripten'
  system_args += ['-msimd128', '-fwasm-exceptions']
  system_link_args += ['-fwasm-exceptions', '-sALLOW_MEMORY_GROWTH', '-sMAXIMUM_MEMORY=4GB', '-sSTACK_SIZE=8MB']
  runtime_flags = []
  program_link_args = ['-sNODERAWFS', '-sEXIT_RUNTIME']
endif
if system in ['darwin', 'emscripten']
  system_args += '-D_LIBCPP_ENABLE_EXPERIMENTAL'  # before libc++ 20, for std::stop_token
endif
add_project_arguments(system_args, language: 'cpp')

# Threads in a browser need headers that few pages have, so the host asks for them, with -pthread.
threads_dep = system == 'emscripten' ? declare_dependency() : dependency('threads')

program_sources = files(family / 'program.cpp')
if get_option('default_library') == 'shared'
  program_sources += files(family / 'system_file.cpp')  # which that library does not export
endif
