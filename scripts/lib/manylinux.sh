# shellcheck shell=bash disable=SC2034,SC2154 # it lies between setup.sh and the scripts
# conda-forge's toolchain for glibc 2.28, which is RHEL 8's, and the libraries that go with it.

conda_platform=linux-${machine/x86_64/64}
conda_target=$machine-conda-linux-gnu

# The packages whose libraries go into the wheel.
bundled_packages=(openssl libunwind elfutils bzip2 liblzma zstd)

# A package has its prefix written into it. libcrypto reads its configuration from there, so the
# prefix must be a folder that only root can write on a user's machine, and no path of the build's.
conda_prefix=/usr/local

# install_from_conda FOLDER PACKAGE...: the packages land in FOLDER$conda_prefix.
install_from_conda() {
    command -v micromamba >/dev/null ||
        die "this needs micromamba on the PATH; for a wheel for this machine only, run pip wheel ."
    say "Fetching ${*:2}"
    quietly micromamba create --yes --root-prefix "$deps/conda" --prefix "$1$conda_prefix" \
        --relocate-prefix "$conda_prefix" --override-channels --channel conda-forge --no-pyc "${@:2}"
}

install_toolchain() {
    install_from_conda "$@"
    # This compiler would give all that it links a search path into its prefix.
    sed -i 's/%{!static:-rpath [^}]*}//' "$1$conda_prefix"/lib/gcc/*/*/specs
}

# Sets $toolchain. Its Python is the oldest that the wheel serves, and is there for the headers.
need_toolchain() {
    once "$deps/manylinux" install_toolchain "$deps/manylinux" {gcc,gxx}_impl_"$conda_platform"=12 \
        "sysroot_$conda_platform=2.28" python=3.11 openssl=3.5 "${bundled_packages[@]}" zlib liblzma-devel
    toolchain=$deps/manylinux$conda_prefix
}

# Replaces the jemalloc that this machine's compiler may have built. The new one serves every build.
need_portable_jemalloc() {
    need_packages "${build_packages[@]}"
    need_toolchain
    PATH=$PATH:$toolchain/bin need_jemalloc "$deps/jemalloc" CC="$conda_target-gcc"
}

# Points configure, pkg-config and setuptools at the toolchain, and away from this machine's files.
use_toolchain() {
    need_toolchain
    unset CFLAGS CXXFLAGS CUDA_HOME PKG_CONFIG_PATH
    export PATH=$PATH:$toolchain/bin CC=$conda_target-gcc CXX=$conda_target-g++
    export LDSHARED="$CC -shared" LDCXXSHARED="$CXX -shared"
    export CPPFLAGS=-I$toolchain/include/python3.11 LDFLAGS=-Wl,-rpath-link,$toolchain/lib
    export PKG_CONFIG_SYSROOT_DIR=$deps/manylinux PKG_CONFIG_LIBDIR=$toolchain/lib/pkgconfig
}

# Sets $rhel8_libraries to a search path with RHEL 8's releases of glibc, libgcc and libstdc++.
need_rhel8_libraries() {
    need_toolchain
    once "$deps/gcc8" install_from_conda "$deps/gcc8" --no-deps lib{gcc,stdcxx}-ng=8.5 libzlib
    rhel8_libraries=$toolchain/$conda_target/sysroot/lib64:$deps/gcc8$conda_prefix/lib
}

# Sets $wheel_tools to the folder with auditwheel, patchelf and twine.
need_wheel_tools() {
    need_environment "$deps/wheel-tools" requirements-wheel.txt
    wheel_tools=$deps/wheel-tools/bin
}
