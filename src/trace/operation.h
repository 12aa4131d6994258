/* The operations that a trace adds up. Their names are part of its format. */
#ifndef SP_TRACE_OPERATION_H
#define SP_TRACE_OPERATION_H

#include "base/compiler.h"

#define SP_OPERATIONS(X)                                                                           \
    X(ALLOCATE, "allocate")                                                                        \
    X(FREE, "free")                                                                                \
    X(WAIT_IN_FREE, "wait in a free")                                                              \
    X(WAIT_FOR_FREES, "wait for deferred frees")                                                   \
    X(SWEEP, "wait to reclaim")                                                                    \
    X(TAKE_SLAB, "take a slab")                                                                    \
    X(RETURN_SLAB, "return a slab")                                                                \
    X(MAP, "map pages")                                                                            \
    X(UNMAP, "unmap pages")                                                                        \
    X(PAGEABLE_TO_DEVICE, "copy pageable to device")                                               \
    X(PINNED_TO_DEVICE, "copy pinned to device")                                                   \
    X(DEVICE_TO_PAGEABLE, "copy device to pageable")                                               \
    X(DEVICE_TO_PINNED, "copy device to pinned")                                                   \
    X(DEVICE_TO_DEVICE, "copy device to device")                                                   \
    X(HOST_TO_HOST, "copy host to host")                                                           \
    X(SEND_EAGER, "send eagerly")                                                                  \
    X(SEND_RENDEZVOUS, "send by rendezvous")                                                       \
    X(RECEIVE_EAGER, "receive eagerly")                                                            \
    X(RECEIVE_IPC, "receive through CUDA IPC")                                                     \
    X(RECEIVE_WITHOUT_IPC, "receive without CUDA IPC")                                             \
    X(RECEIVE_WITH_HOST, "receive to or from a host")

typedef enum sp_operation {
#define SP_OPERATION_ID(id, name) SP_OP_##id,
    SP_OPERATIONS(SP_OPERATION_ID) SP_OP_COUNT
} sp_operation_t;

typedef struct sp_total {
    uint64_t count, nanoseconds, bytes;
} sp_total_t;

static inline const char *sp_operation_name(sp_operation_t operation)
{
#define SP_OPERATION_NAME(id, name) name,
    static const char *const names[] = {SP_OPERATIONS(SP_OPERATION_NAME)};
    return names[operation];
}

#endif
