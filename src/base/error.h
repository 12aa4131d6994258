/* Each thread's last error. The function that finds a fault describes it; callers pass it up. */
#ifndef SP_BASE_ERROR_H
#define SP_BASE_ERROR_H

#include "base/compiler.h"

#include <streampool/status.h>

enum {
    SP_ERROR_LENGTH = 896
};

/* Keeps the message and the driver's code (or 0) for the caller, and logs the message. */
SP_PRIVATE_API __attribute__((cold)) void sp_error_set(int cuda_error, const char *format, ...)
    SP_PRINTF(2, 3);

/* Describes a fault and evaluates to `status`. */
#define SP_FAIL(status, ...) (sp_error_set(0, __VA_ARGS__), (streampool_status_t)(status))

#define SP_FAIL_NULL(name) SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT, "%s is NULL", name)

#define SP_FAIL_HOST_MEMORY()                                                                      \
    SP_FAIL(STREAMPOOL_ERROR_HOST_MEMORY, "no host memory for the pool's metadata")

#endif
