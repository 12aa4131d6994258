# All that it takes to build, test and install streampool without root. See docs/building.md.
name: streampool
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - make
  - pkg-config
  # For a checkout. The tarball does not need them.
  - autoconf
  - automake
  - libtool
  # CUDA's headers. The version also picks UCX's build, so it must be one that your driver supports.
  - cuda-version=13.0
  - cuda-cudart-dev
  - cuda-nvtx-dev
  # For the peer library.
  - openssl
  - ucx>=1.19
  # For native stacks.
  - libunwind
  - elfutils
  # For `make check`.
  - binutils
  - cmocka
  - cxx-compiler
  - python
