# `tools/dev port`, which reads this file. Each system has a cross file beside it, and a folder in the build folder.

# cross_configure SYSTEM [CMAKE OPTION...]; builds the dependencies, and sets `folder`.
cross_configure() {
  local prefix=$cache/port/$1
  install_packages "${build_packages[@]}" "${test_packages[@]}" cmake dpkg-dev make
  folder=$build/$1
  tools/port/libraries "$prefix" "${@:2}"
  unset CC CXX AR RANLIB CFLAGS CXXFLAGS # Meson would take them for this machine's
  export PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig:/usr/share/pkgconfig
  [[ -f $folder/build.ninja ]] || meson setup "$folder" --cross-file "tools/port/$1.ini" --prefer-static \
    -D{mpi,onednn,cuda}=disabled -D{images,text}=enabled "-Dcpp_args=-isystem $prefix/include"
}

# GCC_PREFIX [SUFFIX]
use_gcc() { export CC=$1-gcc${2:-} CXX=$1-g++${2:-} AR=$1-ar RANLIB=$1-ranlib; }

port_windows() {
  install_packages g++-mingw-w64-x86-64-posix wine wine64
  use_gcc x86_64-w64-mingw32 -posix
  local runtime wine=/usr/lib/wine/wine64
  runtime=$(dirname "$($CXX -print-file-name=libstdc++-6.dll)")\;/usr/x86_64-w64-mingw32/lib
  export WINEPREFIX=$cache/port/wine WINEDEBUG=-all WINEPATH=$runtime LC_ALL=C.UTF-8
  export WINEDLLOVERRIDES=winedbg.exe=d # with its debugger, a program that crashes may exit with 0
  cross_configure windows -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=x86_64
  WINEPATH+=\;$(realpath "$folder")/packaging/libraries
  meson configure "$folder" -Ddefault_library=static
  ninja -C "$folder" installed test-programs
  # Otherwise a test would start Wine's services, which would hold its output open.
  mkdir -p "$WINEPREFIX"
  "${wine%/*}/wineserver64" -p300 || true
  $wine wineboot >/dev/null 2>&1
  tests/run.py $wine "$folder/tests/engine_tests.exe" "$@"
  echo "The tests that start enginectl and the examples, with those linked to the DLLs:"
  meson configure "$folder" -Ddefault_library=shared
  ninja -C "$folder" test-programs
  tests/run.py $wine "$folder/tests/engine_tests.exe" '--source-file=*/tools/*,*examples_test*' "$@"
}

port_arm() {
  install_packages g++-aarch64-linux-gnu qemu-user
  use_gcc aarch64-linux-gnu
  export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
  cross_configure arm -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
  ninja -C "$folder" installed test-programs
  tests/run.py qemu-aarch64 "$folder/tests/engine_tests" "$@"
}

port_macos() {
  install_packages llvm-16
  conda_environment zig zig=0.15.2
  PATH+=:$cache/zig/bin:$PWD/tools/port
  # The older zlib and libpng take TARGET_OS_MAC for Mac OS 9.
  export CC='zig cc -target aarch64-macos.14.0' CXX='zig c++ -target aarch64-macos.14.0' AR=llvm-ar-16 \
    RANLIB=llvm-ranlib-16 CFLAGS=-fno-define-target-os-macros
  cross_configure macos -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_PROCESSOR=arm64 \
    -DCMAKE_INSTALL_NAME_TOOL=llvm-install-name-tool-16
  ninja -C "$folder" installed test-programs
  echo "Everything has compiled and linked for macOS. Nothing has run."
}

configure_wasm() {
  conda_environment emscripten emscripten=4.0.9
  conda_environment binaryen 'binaryen>=121' # the one that comes with Emscripten is too old for it
  export PATH=$cache/emscripten/bin:$PATH EM_BINARYEN_ROOT=$cache/binaryen
  export CC=emcc CXX=em++ AR=emar RANLIB=emranlib {CFLAGS,CXXFLAGS}='-msimd128 -fwasm-exceptions'
  PCRE2_JIT=OFF cross_configure wasm \
    "-DCMAKE_TOOLCHAIN_FILE=$(em-config EMSCRIPTEN_ROOT)/cmake/Modules/Platform/Emscripten.cmake"
}

port_wasm() {
  install_packages chromium
  configure_wasm
  ninja -C "$folder" installed page tests/engine_tests.js
  tests/run.py node "$folder/tests/engine_tests.js" "$@"
  tests/web/check.py "$folder/examples/web"
}

port() {
  [[ ${1:-} =~ ^(windows|macos|arm|wasm)$ ]] || bad_usage
  "port_$1" "${@:2}"
}
