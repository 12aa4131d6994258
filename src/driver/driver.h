/* The CUDA driver's real entry points, never the preload's hooks, opened on first use. */
#ifndef SP_DRIVER_DRIVER_H
#define SP_DRIVER_DRIVER_H

#include "base/compiler.h"

#include <cuda.h>
#include <streampool/status.h>

/*
 * Each function by its exported name and that name's own signature, which no later cuda.h can
 * change. All of them are in CUDA 12.0.
 */
#define SP_DRIVER_FUNCTIONS(X)                                                                     \
    X(context_id, cuCtxGetId, CUcontext, unsigned long long *)                                     \
    X(stream_id, cuStreamGetId, CUstream, unsigned long long *)                                    \
    X(init, cuInit, unsigned)                                                                      \
    X(version, cuDriverGetVersion, int *)                                                          \
    X(error_name, cuGetErrorName, CUresult, const char **)                                         \
    X(device_count, cuDeviceGetCount, int *)                                                       \
    X(device_name, cuDeviceGetName, char *, int, CUdevice)                                         \
    X(device_uuid, cuDeviceGetUuid_v2, CUuuid *, CUdevice)                                         \
    X(device_memory, cuDeviceTotalMem_v2, size_t *, CUdevice)                                      \
    X(device_attribute, cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice)                 \
    X(primary_retain, cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                             \
    X(primary_state, cuDevicePrimaryCtxGetState, CUdevice, unsigned *, int *)                      \
    X(primary_release, cuDevicePrimaryCtxRelease_v2, CUdevice)                                     \
    X(context_get, cuCtxGetCurrent, CUcontext *)                                                   \
    X(context_set, cuCtxSetCurrent, CUcontext)                                                     \
    X(context_push, cuCtxPushCurrent_v2, CUcontext)                                                \
    X(context_pop, cuCtxPopCurrent_v2, CUcontext *)                                                \
    X(context_device, cuCtxGetDevice, CUdevice *)                                                  \
    X(context_flags, cuCtxGetFlags, unsigned *)                                                    \
    X(capture_mode, cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *)                      \
    X(stream_create, cuStreamCreate, CUstream *, unsigned)                                         \
    X(stream_destroy, cuStreamDestroy_v2, CUstream)                                                \
    X(stream_context, cuStreamGetCtx, CUstream, CUcontext *)                                       \
    X(stream_capturing, cuStreamIsCapturing, CUstream, CUstreamCaptureStatus *)                    \
    X(legacy_capturing, cuStreamIsCapturing, CUstream, CUstreamCaptureStatus *)                    \
    X(capture_info, cuStreamGetCaptureInfo_v2, CUstream, CUstreamCaptureStatus *, cuuint64_t *,    \
      CUgraph *, const CUgraphNode **, size_t *)                                                   \
    X(graph_nodes, cuGraphGetNodes, CUgraph, CUgraphNode *, size_t *)                              \
    X(node_parents, cuGraphNodeGetDependencies, CUgraphNode, CUgraphNode *, size_t *)              \
    X(graph_retain, cuGraphRetainUserObject, CUgraph, CUuserObject, unsigned, unsigned)            \
    X(object_create, cuUserObjectCreate, CUuserObject *, void *, CUhostFn, unsigned, unsigned)     \
    X(object_release, cuUserObjectRelease, CUuserObject, unsigned)                                 \
    X(stream_wait, cuStreamWaitEvent, CUstream, CUevent, unsigned)                                 \
    X(stream_query, cuStreamQuery, CUstream)                                                       \
    X(stream_sync, cuStreamSynchronize, CUstream)                                                  \
    X(copy, cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t, CUstream)                             \
    X(event_create, cuEventCreate, CUevent *, unsigned)                                            \
    X(event_destroy, cuEventDestroy_v2, CUevent)                                                   \
    X(event_record, cuEventRecord, CUevent, CUstream)                                              \
    X(event_query, cuEventQuery, CUevent)                                                          \
    X(event_elapsed, cuEventElapsedTime, float *, CUevent, CUevent)                                \
    X(event_sync, cuEventSynchronize, CUevent)                                                     \
    X(alloc, cuMemAlloc_v2, CUdeviceptr *, size_t)                                                 \
    X(free, cuMemFree_v2, CUdeviceptr)                                                             \
    X(memory_info, cuMemGetInfo_v2, size_t *, size_t *)                                            \
    X(can_access_peer, cuDeviceCanAccessPeer, int *, CUdevice, CUdevice)                           \
    X(granularity, cuMemGetAllocationGranularity, size_t *, const CUmemAllocationProp *,           \
      CUmemAllocationGranularity_flags)                                                            \
    X(address_reserve, cuMemAddressReserve, CUdeviceptr *, size_t, size_t, CUdeviceptr,            \
      unsigned long long)                                                                          \
    X(address_free, cuMemAddressFree, CUdeviceptr, size_t)                                         \
    X(chunk_create, cuMemCreate, CUmemGenericAllocationHandle *, size_t,                           \
      const CUmemAllocationProp *, unsigned long long)                                             \
    X(chunk_retain, cuMemRetainAllocationHandle, CUmemGenericAllocationHandle *, void *)           \
    X(chunk_release, cuMemRelease, CUmemGenericAllocationHandle)                                   \
    X(chunk_export, cuMemExportToShareableHandle, void *, CUmemGenericAllocationHandle,            \
      CUmemAllocationHandleType, unsigned long long)                                               \
    X(chunk_import, cuMemImportFromShareableHandle, CUmemGenericAllocationHandle *, void *,        \
      CUmemAllocationHandleType)                                                                   \
    X(map, cuMemMap, CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle,                    \
      unsigned long long)                                                                          \
    X(unmap, cuMemUnmap, CUdeviceptr, size_t)                                                      \
    X(set_access, cuMemSetAccess, CUdeviceptr, size_t, const CUmemAccessDesc *, size_t)            \
    X(host_alloc, cuMemHostAlloc, void **, size_t, unsigned)                                       \
    X(host_free, cuMemFreeHost, void *)                                                            \
    X(pointer_attribute, cuPointerGetAttribute, void *, CUpointer_attribute, CUdeviceptr)          \
    X(pointer_attributes, cuPointerGetAttributes, unsigned, CUpointer_attribute *, void **,        \
      CUdeviceptr)                                                                                 \
    X(ipc_export, cuIpcGetMemHandle, CUipcMemHandle *, CUdeviceptr)                                \
    X(ipc_open, cuIpcOpenMemHandle_v2, CUdeviceptr *, CUipcMemHandle, unsigned)                    \
    X(ipc_close, cuIpcCloseMemHandle, CUdeviceptr)

/* These are NULL if the driver lacks them. All but the first two came with CUDA 12.3 or 12.5. */
#define SP_DRIVER_NEWER_FUNCTIONS(X)                                                               \
    X(async_pool, cuDeviceGetMemPool, CUmemoryPool *, CUdevice)                                    \
    X(default_async_pool, cuDeviceGetDefaultMemPool, CUmemoryPool *, CUdevice)                     \
    X(capture_info_with_edges, cuStreamGetCaptureInfo_v3, CUstream, CUstreamCaptureStatus *,       \
      cuuint64_t *, CUgraph *, const CUgraphNode **, const void **, size_t *)                      \
    X(node_parents_with_edges, cuGraphNodeGetDependencies_v2, CUgraphNode, CUgraphNode *, void *,  \
      size_t *)                                                                                    \
    X(context_record, cuCtxRecordEvent, CUcontext, CUevent)                                        \
    X(stream_contexts, cuStreamGetCtx_v2, CUstream, CUcontext *, void **)

typedef struct sp_driver {
#define SP_DRIVER_FIELD(field, symbol, ...)                                                        \
    CUresult (*field)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
    SP_DRIVER_FUNCTIONS(SP_DRIVER_FIELD)
    SP_DRIVER_NEWER_FUNCTIONS(SP_DRIVER_FIELD)
#undef SP_DRIVER_FIELD
    void *library;
} sp_driver_t;

/* The table, for code that runs only after sp_driver_open() has succeeded. */
extern sp_driver_t sp_cuda __attribute__((visibility("hidden")));

/* The table calls this before it changes the thread's context. Set it only as the library loads. */
extern void (*sp_driver_on_switch)(void);

/*
 * Opens the driver without initialising CUDA. On NULL the status is STREAMPOOL_ERROR_NO_DRIVER,
 * the last error says why, and a later call tries again.
 */
SP_PRIVATE_API const sp_driver_t *sp_driver_open(void);

/* The same, and initialises CUDA. */
SP_PRIVATE_API const sp_driver_t *sp_driver_start(void);

SP_PRIVATE_API bool sp_driver_is_open(void);

/* Whether the open driver is our simulated one. */
SP_PRIVATE_API bool sp_driver_is_simulated(void);

/* Turns the result of the driver function `call` into a status, describing a failure. */
SP_PRIVATE_API streampool_status_t sp_driver_status(CUresult result, const char *call);

#endif
