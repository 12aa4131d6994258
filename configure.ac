AC_PREREQ([2.69])
AC_INIT([streampool], [0.2.0])
AC_CONFIG_SRCDIR([include/streampool/streampool.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects -Wall -Wno-portability tar-pax])
AM_MAINTAINER_MODE([enable])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_PROG_LN_S
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR
AM_CONDITIONAL([CROSS_COMPILING], [test "$cross_compiling" = yes])

AC_SEARCH_LIBS([dlvsym], [dl], [], [AC_MSG_ERROR([streampool needs the GNU C library])])

# TLS descriptors spare the fast path two calls. Before glibc 2.40, a thread's first use of one could
# clobber vector registers, so the code that uses them must keep nothing there.
AC_MSG_CHECKING([for TLS descriptors])
saved_cflags=$CFLAGS
FAST_TLS_CFLAGS="-mtls-dialect=gnu2 -mgeneral-regs-only"
CFLAGS="$CFLAGS $FAST_TLS_CFLAGS"
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <stdlib.h>]])], [], [FAST_TLS_CFLAGS=])
CFLAGS=$saved_cflags
AC_MSG_RESULT([${FAST_TLS_CFLAGS:-default}])
AC_SUBST([FAST_TLS_CFLAGS])

SP_WITH_CUDA
SP_WITH_JEMALLOC
SP_WITH_UCX
SP_WITH_NATIVE_STACKS

PKG_CHECK_MODULES([CMOCKA], [cmocka >= 1.1], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make compiler warnings errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_ARG_ENABLE([assertions],
  [AS_HELP_STRING([--enable-assertions], [check locks and invariants, and abort on a fault])])
AS_IF([test "$enable_assertions" = yes], [AC_SUBST([ASSERTIONS], [-DSP_ASSERTIONS])])

AC_CONFIG_FILES([Makefile streampool.pc streampool-peer.pc
  cmake/streampool-config.cmake cmake/streampool-config-version.cmake])
AC_OUTPUT

AC_MSG_NOTICE([
  CUDA headers    $cuda_include
  nvcc            ${NVCC:-none; only the GPU tests need it}
  metadata heap   $metadata_heap
  UCX, for peers  $with_ucx
  native stacks   $with_native_stacks
  tests (CMocka)  $have_cmocka])
