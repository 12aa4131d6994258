# SP_WITH_NATIVE_STACKS
# Finds libunwind and elfutils, for libstreampool-stacks. Sets with_native_stacks, STACKS_CFLAGS,
# STACKS_LIBS and the conditional HAVE_NATIVE_STACKS.
AC_DEFUN([SP_WITH_NATIVE_STACKS], [
  AC_ARG_WITH([native-stacks],
    [AS_HELP_STRING([--with-native-stacks],
      [let the stacks option record native frames, with libunwind and elfutils
       @<:@default: if they are found@:>@])],
    [], [with_native_stacks=auto])
  AS_IF([test "$with_native_stacks" != no], [
    PKG_CHECK_MODULES([STACKS], [libunwind libdw libelf], [with_native_stacks=yes], [
      AS_IF([test "$with_native_stacks" = yes],
        [AC_MSG_ERROR([--with-native-stacks needs libunwind and elfutils: $STACKS_PKG_ERRORS])])
      with_native_stacks=no])])
  AM_CONDITIONAL([HAVE_NATIVE_STACKS], [test "$with_native_stacks" = yes])
])
