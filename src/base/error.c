#include "base/error.h"

#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local struct {
    int cuda_error;
    char message[SP_ERROR_LENGTH];
} last;

void sp_error_set(int cuda_error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last.message, sizeof last.message, format, arguments);
    va_end(arguments);
    last.cuda_error = cuda_error;
    sp_log(SP_LOG_INFO, "%s", last.message);
}

const char *streampool_last_error(void)
{
    return last.message;
}

int streampool_last_cuda_error(void)
{
    return last.cuda_error;
}

const char *streampool_status_string(streampool_status_t status)
{
    static const char *const strings[] = {
        [STREAMPOOL_SUCCESS] = "success",
        [STREAMPOOL_ERROR_INVALID_ARGUMENT] = "invalid argument",
        [STREAMPOOL_ERROR_OUT_OF_MEMORY] = "out of memory",
        [STREAMPOOL_ERROR_SIZE_OVERFLOW] = "size overflows",
        [STREAMPOOL_ERROR_FOREIGN_POINTER] = "pointer is not from the pool",
        [STREAMPOOL_ERROR_INTERIOR_POINTER] = "pointer is not the start of a block",
        [STREAMPOOL_ERROR_ALREADY_FREED] = "pointer was already freed",
        [STREAMPOOL_ERROR_NO_DRIVER] = "no usable CUDA driver",
        [STREAMPOOL_ERROR_CUDA] = "CUDA driver error",
        [STREAMPOOL_ERROR_HOST_MEMORY] = "out of host memory",
        [STREAMPOOL_ERROR_UNKNOWN_OPTION] = "unknown option",
        [STREAMPOOL_ERROR_INVALID_VALUE] = "invalid option value",
        [STREAMPOOL_ERROR_CAPTURE] = "not possible during this graph capture",
        [STREAMPOOL_ERROR_IPC] = "cannot share the block",
        [STREAMPOOL_ERROR_NOT_READY] = "not complete yet",
        [STREAMPOOL_ERROR_CANCELLED] = "cancelled",
        [STREAMPOOL_ERROR_PEER_CLOSED] = "closed by the peer",
        [STREAMPOOL_ERROR_PEER_LOST] = "the peer is lost",
        [STREAMPOOL_ERROR_TOO_LARGE] = "message too large",
        [STREAMPOOL_ERROR_PROTOCOL] = "protocol error",
        [STREAMPOOL_ERROR_SECRET] = "missing or wrong secret",
        [STREAMPOOL_ERROR_NETWORK] = "network error",
        [STREAMPOOL_ERROR_UCX] = "UCX error",
    };
    return (size_t)status < SP_COUNT(strings) ? strings[status] : "unknown status";
}
