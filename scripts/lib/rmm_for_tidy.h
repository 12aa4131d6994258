// Before version 15, clang-tidy cannot read the attribute that RMM puts on its namespace.
#pragma clang system_header
#include <rmm/detail/export.hpp>

#undef RMM_EXPORT
#define RMM_EXPORT
