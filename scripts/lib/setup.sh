# shellcheck shell=bash disable=SC2034 # it sets variables for the scripts that source it
# Installs what a build needs and configures a build tree. The scripts one folder up source it.
# Everything but Debian packages lands under build/, and each step is skipped once it is done.
# Scripts may run side by side: a step that they share takes a lock.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
deps=$root/build/deps
prefix=$root/build/prefix
jobs=$(nproc)
torch_allocator=python/streampool/torch/front

# libtool is a long shell script that runs for every compile and link, and dash is quicker at it.
[[ ! -x /bin/dash ]] || export CONFIG_SHELL=${CONFIG_SHELL:-/bin/dash}

# How build/check is configured.
strict=(--enable-werror --enable-assertions)

# The Debian packages, by what they are for.
build_packages=(build-essential autoconf automake libtool pkg-config libcmocka-dev libssl-dev
    libunwind-dev libdw-dev)
jemalloc_packages=(bzip2 xz-utils)
python_packages=(python3-venv python3-dev)
test_packages=(python3 git cmake groff-base)
lint_packages=(clang-format clang-tidy shellcheck git libopenmpi-dev)
fuzz_packages=(clang libclang-rt-dev llvm)

say() { printf '\n== %s\n' "$*"; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        printf '%s\n' "$output" >&2
        die "failed: $*"
    }
}

# exclusively LOCK COMMAND...: runs the command in a subshell, once no other script has the lock.
exclusively() {
    mkdir -p "$root/build/locks"
    (
        flock 9
        "${@:2}"
    ) 9>"$root/build/locks/$1"
}

# side_by_side FIRST SECOND: runs two functions at once, each to its end, and fails if either does.
# The output of the second is held back until the first has ended.
side_by_side() {
    "$2" </dev/null 2>&1 | printf '%s\n' "$(cat)" | (
        trap cat EXIT
        ("$1") </dev/null
    )
}

# need_packages PACKAGE...: installs those that are missing.
need_packages() { exclusively apt install_packages "$@"; }

install_packages() {
    local package missing=() as_root=()
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu; assuming the equivalents of: $*"
        return
    fi
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ ^installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "ask an administrator to install: ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing ${missing[*]}"
    "${as_root[@]}" apt-get -qq update || echo "Some package lists are stale; going on."
    quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y --no-install-recommends "${missing[@]}"
}

# need_wheels FOLDER REQUIREMENT...: unpacks the wheels, without their dependencies, in FOLDER.
need_wheels() { exclusively "wheels-${1##*/}" fetch_wheels "$@"; }

need_pip() { python3 -m pip --version >/dev/null 2>&1 || need_packages python3-pip ca-certificates; }

fetch_wheels() {
    local folder=$1
    shift
    [[ $(cat "$folder/.wheels" 2>/dev/null) == "$*" ]] && return
    need_pip
    say "Fetching $*"
    rm -rf "$folder"
    quietly python3 -m pip install --no-deps --only-binary=:all: --target "$folder" "$@"
    echo "$*" >"$folder/.wheels"
}

# Sets $cuda to a toolkit if there is one, else to the headers in NVIDIA's wheel.
need_cuda_headers() {
    cuda=${CUDA_HOME:-/usr/local/cuda}
    [[ -f $cuda/include/cuda.h ]] && return
    need_wheels "$deps/cuda" nvidia-cuda-runtime==13.0.96 'nvidia-nvtx==13.0.*'
    cuda=$deps/cuda/nvidia/cu13
}

# need_ucx_release FOLDER RELEASE. Debian's UCX has no CUDA transports, so this is the makers' own
# build, for the toolkit's CUDA.
need_ucx_release() {
    local version
    version=$(awk '$2 == "CUDA_VERSION" { print $3 }' "$cuda/include/cuda.h")
    need_wheels "$1" "libucx-cu$((version < 13000 ? 12 : 13))==$2"
}

need_ucx() { need_ucx_release "$deps/ucx" 1.22.0; }

# Downloads the distribution's jemalloc source into the current folder. The system's package
# sources stay as they are: apt reads a copy of them, turned into source entries.
download_jemalloc() {
    local list apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o APT::Sandbox::User="$(id -un)"
        -o Dir::Etc::SourceParts="$PWD/sources" -o Dir::State::Lists="$PWD/lists"
        -o Dir::Cache="$PWD")
    mkdir -p sources lists/partial
    for list in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
        [[ -r $list ]] || continue
        sed -E '/^deb-src /d; s/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$list" \
            >"sources/${list##*/}"
    done
    "${apt[@]}" update >/dev/null 2>&1 || true # third-party repositories often have no sources
    quietly "${apt[@]}" source --download-only jemalloc
}

# The distribution's binary would replace the host program's malloc and new, and cannot be loaded
# with dlopen, so we build a static one whose names all start with spje_.
build_jemalloc() {
    [[ -f $deps/jemalloc/lib/libjemalloc_pic.a ]] && return
    need_packages "${jemalloc_packages[@]}"
    say "Building a private jemalloc"
    local work
    work=$(mktemp -d)
    (
        cd "$work" || exit
        download_jemalloc
        mkdir source && tar -xf jemalloc_*.orig.tar.*[2z] -C source --strip-components=1
        cd source || exit
        [[ -x configure ]] || quietly autoconf
        quietly ./configure --with-jemalloc-prefix=spje_ --with-private-namespace=spje_ \
            --disable-initial-exec-tls --disable-cxx --disable-stats --disable-fill \
            --disable-cache-oblivious --with-lg-hugepage=21
        quietly make -j"$jobs" lib/libjemalloc_pic.a
        install -D -m644 -t "$deps/jemalloc/include/jemalloc" include/jemalloc/jemalloc.h
        strip --strip-debug lib/libjemalloc_pic.a
        install -D -m644 -t "$deps/jemalloc/lib" lib/libjemalloc_pic.a
    )
    rm -rf "$work"
}

need_build_tools() {
    need_packages "${build_packages[@]}"
    exclusively jemalloc build_jemalloc
}

generate_configure() {
    [[ -x $root/configure && -f $root/Makefile.in ]] || quietly autoreconf --install "$root"
}

# Everything that comes before `configure`.
need_sources() {
    need_build_tools
    need_cuda_headers
    need_ucx
    exclusively autoreconf generate_configure
}

# configure_tree NAME [CONFIGURE_ARGUMENT...]: configures build/NAME, afresh if the arguments are new.
configure_tree() {
    need_sources
    exclusively "tree-$1" run_configure "$root/build/$1" --prefix="$prefix" --with-cuda="$cuda" \
        --with-jemalloc="$deps/jemalloc" --with-ucx="$deps/ucx/libucx" "${@:2}"
}

run_configure() {
    local tree=$1
    shift
    [[ $(cat "$tree/.arguments" 2>/dev/null) != "$*" ]] || return 0
    rm -rf "$tree"
    mkdir -p "$tree"
    cd "$tree" || exit
    quietly ../../configure "$@"
    echo "$*" >.arguments
}

# make_in NAME [TARGET...]: runs make in build/NAME.
make_in() { exclusively "tree-$1" quietly make -C "$root/build/$1" -j"$jobs" "${@:2}"; }

# build_tree NAME [CONFIGURE_ARGUMENT...]: configures and builds in build/NAME.
build_tree() {
    configure_tree "$@"
    say "Building in build/$1"
    make_in "$1"
}

install_release() {
    build_tree release
    make_in release install
}

# need_environment FOLDER LIST: makes a Python environment from a list of requirements in lib/.
need_environment() { exclusively "environment-${1##*/}" make_environment "$@"; }

make_environment() {
    local list=$root/scripts/lib/$2
    cmp -s "$list" "$1/.requirements" && return
    need_packages "${python_packages[@]}"
    say "Fetching the Python packages in $2"
    quietly python3 -m venv --clear "$1"
    quietly "$1/bin/python" -m pip install --requirement "$list"
    cp "$list" "$1/.requirements"
}

# Sets $python to that of an environment with the linters and what the Python tests use.
need_python() {
    python=$deps/python/bin/python
    need_environment "$deps/python" requirements.txt
}

# build_package [--sdist] SOURCE: builds the sdist, and unless told otherwise the wheel from that.
# Our environment has what pyproject.toml asks for, which spares making two more.
build_package() {
    need_sources
    need_python
    say "Building the Python package in build/dist"
    CONFIGURE_FLAGS="--with-jemalloc=${deps@Q}/jemalloc" \
        quietly "$python" -m build --no-isolation --outdir "$root/build/dist" "$@"
}

build_wheel() {
    rm -rf "$root/build/dist"
    build_package "$root"
}

has_gpu() {
    [[ $("$prefix/bin/streampool" info) =~ Devices$'\n'\ +0\  ]]
}

# The Python tests also run on the two releases of RMM before the one in requirements.txt.
need_older_rmm() {
    local release
    for release in 26.6 26.8; do
        need_wheels "$deps/rmm-$release" {,lib}rmm-cu13=="$release.0" 'rapids-logger==0.2.*'
    done
}

# The releases of PyTorch that streampool.torch builds against, from the oldest to the newest.
torch_releases() {
    sed -n '/^RELEASES = /p' "$root/python/streampool/torch/_build.py" | grep -oE '[0-9]+\.[0-9]+'
}

# Keeps 3 MB of the wheel.
fetch_torch_headers() {
    [[ -d $deps/torch-$1 ]] && return
    need_pip
    say "Fetching the headers of PyTorch $1"
    local work=$deps/torch-$1.partial
    rm -rf "$work"
    quietly python3 -m pip download --no-deps --no-cache-dir --dest "$work" "torch==$1.*"
    python3 - "$work"/*.whl "$work" <<'END'
import sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
wanted = "torch/include/c10/", "torch/include/torch/headeronly/"
wheel.extractall(sys.argv[2], [name for name in wheel.namelist() if name.startswith(wanted)])
END
    mv "$work/torch/include" "$deps/torch-$1"
    rm -rf "$work"
}

need_runtime_headers() {
    need_wheels "$deps/runtime" nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 'nvidia-nvtx==13.0.*'
}

# need_torch_headers RELEASE: sets $torch_flags, for compiling streampool.torch's allocator.
need_torch_headers() {
    exclusively "torch-$1" fetch_torch_headers "$1"
    need_runtime_headers
    torch_flags=(-Iinclude -isystem "$deps/torch-$1" -isystem "$deps/runtime/nvidia/cu13/include")
}

# Sets $rmm_flags and $rmm_libraries. Only the comparison in bench/ needs RMM.
need_rmm() {
    local rmm=$deps/rmm
    need_wheels "$rmm" librmm-cu13==26.10.0 rapids-logger==0.3.0
    rmm_flags=(-std=c++20 -isystem "$rmm/librmm/include" -isystem "$rmm/librmm/include/rapids"
        -isystem "$rmm/rapids_logger/include" -DCUDA_API_PER_THREAD_DEFAULT_STREAM)
    rmm_libraries=("$rmm/librmm/lib64/librmm.so" "$rmm/rapids_logger/lib64/librapids_logger.so"
        "-Wl,--disable-new-dtags,-rpath,$rmm/librmm/lib64:$rmm/rapids_logger/lib64")
}
