# shellcheck shell=bash disable=SC2154 # it is a part of setup.sh
# Builds the private jemalloc. The distribution's binary would replace the host program's malloc and
# new, and cannot be loaded with dlopen, so this is a static one whose names all start with spje_.

# need_jemalloc FOLDER [CONFIGURE_ARGUMENT...]: for $machine.
need_jemalloc() {
    local options=(--with-jemalloc-prefix=spje_ --with-private-namespace=spje_
        --disable-initial-exec-tls --disable-cxx --disable-stats --disable-fill
        --disable-cache-oblivious --with-lg-hugepage=21)
    # jemalloc refuses to start if the kernel's pages are larger than its own, which by default are
    # the build machine's. An AArch64 kernel has pages of 4, 16 or 64 KiB.
    [[ $machine != aarch64 ]] || options+=(--with-lg-page=16)
    once "$1" build_jemalloc "$1" "${options[@]}" "${@:2}"
}

# download_jemalloc FOLDER: fetches the distribution's source package. The system's package sources
# stay as they are: apt reads a copy of them, turned into source entries.
download_jemalloc() {
    mkdir -p "$1"/{sources,lists/partial}
    cd "$1" || exit
    local list apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o APT::Sandbox::User="$(id -un)"
        -o Dir::Etc::SourceParts="$PWD/sources" -o Dir::State::Lists="$PWD/lists"
        -o Dir::Cache="$PWD")
    for list in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
        [[ -r $list ]] || continue
        sed -E '/^deb-src /d; s/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$list" \
            >"sources/${list##*/}"
    done
    "${apt[@]}" update >/dev/null 2>&1 || true # third-party repositories often have no sources
    quietly "${apt[@]}" source --download-only jemalloc
    rm -rf sources lists ./*.bin
}

# build_jemalloc FOLDER CONFIGURE_ARGUMENT...
build_jemalloc() {
    local source=$deps/jemalloc-source work
    need_packages "${jemalloc_packages[@]}"
    say "Building a private jemalloc in ${1#"$root"/}"
    once "$source" download_jemalloc "$source"
    work=$(mktemp -d)
    cd "$work" || exit
    tar -xf "$source"/jemalloc_*.orig.tar.*[2z] --strip-components=1
    [[ -x configure ]] || quietly autoconf
    quietly ./configure "${@:2}"
    local make=(quietly make -j"$jobs" CC_MM=) # with no lists of dependencies
    # Each file is compiled twice. The first time only lists its symbols, so nothing is inlined.
    "${make[@]}" EXTRA_CFLAGS="-g0 -O0 -Dalways_inline=unused" \
        include/jemalloc/internal/private_namespace.h
    "${make[@]}" EXTRA_CFLAGS=-g0 lib/libjemalloc_pic.a
    install -D -m644 -t "$1/include/jemalloc" include/jemalloc/jemalloc.h
    install -D -m644 -t "$1/lib" lib/libjemalloc_pic.a
    rm -rf "$work"
}
