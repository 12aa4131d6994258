/*
 * The driver functions that the preload replaces. Each is listed by its exported name, with its
 * parameters and its arguments, which no later cuda.h can change. A driver may lack any of them.
 */
#ifndef SP_PRELOAD_HOOKED_H
#define SP_PRELOAD_HOOKED_H

#include <cuda.h>
#include <stdint.h>

/* cuda.h turns these names into those of later versions, and we hook the first versions too. */
#undef cuCtxCreate
#undef cuCtxPopCurrent
#undef cuCtxPushCurrent
#undef cuGraphAddNode
#undef cuMemcpy3DBatchAsync
#undef cuMemcpyBatchAsync
#undef cuStreamBatchMemOp
#undef cuStreamWaitValue32
#undef cuStreamWaitValue64

// clang-format off
#define SP_HAND_WRITTEN_HOOKS(X) \
    X(cuGetProcAddress, (const char *, void **, int, cuuint64_t), ()) \
    X(cuGetProcAddress_v2, (const char *, void **, int, cuuint64_t, CUdriverProcAddressQueryResult *), ()) \
    X(cuMemAlloc_v2, (CUdeviceptr *, size_t), ()) \
    X(cuMemFree_v2, (CUdeviceptr), ()) \
    X(cuMemFreeAsync, (CUdeviceptr, CUstream), ()) \
    X(cuMemFreeAsync_ptsz, (CUdeviceptr, CUstream), ()) \
    X(cuMemAllocPitch_v2, (CUdeviceptr *, size_t *, size_t, size_t, unsigned), ()) \
    X(cuMemAllocAsync, (CUdeviceptr *, size_t, CUstream), ()) \
    X(cuMemAllocAsync_ptsz, (CUdeviceptr *, size_t, CUstream), ()) \
    X(cuMemAllocFromPoolAsync, (CUdeviceptr *, size_t, CUmemoryPool, CUstream), ()) \
    X(cuMemAllocFromPoolAsync_ptsz, (CUdeviceptr *, size_t, CUmemoryPool, CUstream), ()) \
    X(cuMemPoolCreate, (CUmemoryPool *, const CUmemPoolProps *), ()) \
    X(cuMemPoolDestroy, (CUmemoryPool), ()) \
    X(cuDeviceSetMemPool, (CUdevice, CUmemoryPool), ()) \
    X(cuMemSetMemPool, (CUmemLocation *, CUmemAllocationType, CUmemoryPool), ()) \
    X(cuMemPoolGetAttribute, (CUmemoryPool, CUmemPool_attribute, void *), ()) \
    X(cuMemPoolSetAttribute, (CUmemoryPool, CUmemPool_attribute, void *), ()) \
    X(cuMemPoolTrimTo, (CUmemoryPool, size_t), ()) \
    X(cuMemRetainAllocationHandle, (void *, void *), ()) \
    X(cuMemCreate, (void *, size_t, const CUmemAllocationProp *, unsigned long long), ()) \
    X(cuMemGetInfo_v2, (size_t *, size_t *), ()) \
    X(cuMemAllocHost_v2, (void **, size_t), ()) \
    X(cuMemHostAlloc, (void **, size_t, unsigned), ()) \
    X(cuMemFreeHost, (void *), ()) \
    X(cuMemGetAddressRange_v2, (CUdeviceptr *, size_t *, CUdeviceptr), ()) \
    X(cuPointerGetAttribute, (void *, CUpointer_attribute, CUdeviceptr), ()) \
    X(cuPointerGetAttributes, (unsigned, CUpointer_attribute *, void **, CUdeviceptr), ()) \
    X(cuPointerSetAttribute, (const void *, CUpointer_attribute, CUdeviceptr), ()) \
    X(cuMemGetHandleForAddressRange, (void *, CUdeviceptr, size_t, unsigned, unsigned long long), ()) \
    X(cuIpcGetMemHandle, (CUipcMemHandle *, CUdeviceptr), ()) \
    X(cuIpcOpenMemHandle, (CUdeviceptr *, CUipcMemHandle, unsigned), ()) \
    X(cuIpcOpenMemHandle_v2, (CUdeviceptr *, CUipcMemHandle, unsigned), ()) \
    X(cuIpcCloseMemHandle, (CUdeviceptr), ()) \
    X(cuStreamBeginCapture_v2, (CUstream, CUstreamCaptureMode), ()) \
    X(cuStreamBeginCapture_v2_ptsz, (CUstream, CUstreamCaptureMode), ()) \
    X(cuStreamBeginCaptureToGraph, (CUstream, CUgraph, const void *, const void *, size_t, CUstreamCaptureMode), ()) \
    X(cuStreamBeginCaptureToGraph_ptsz, (CUstream, CUgraph, const void *, const void *, size_t, CUstreamCaptureMode), ()) \
    X(cuStreamBeginRecaptureToGraph, (CUstream, CUstreamCaptureMode, CUgraph, void *, void *), ()) \
    X(cuStreamBeginRecaptureToGraph_ptsz, (CUstream, CUstreamCaptureMode, CUgraph, void *, void *), ()) \
    X(cuStreamBeginCaptureToCig, (CUstream, void *), ()) \
    X(cuStreamBeginCaptureToCig_ptsz, (CUstream, void *), ()) \
    X(cuStreamEndCaptureToCig, (CUstream), ()) \
    X(cuStreamEndCaptureToCig_ptsz, (CUstream), ()) \
    X(cuStreamEndCapture, (CUstream, CUgraph *), ()) \
    X(cuStreamEndCapture_ptsz, (CUstream, CUgraph *), ()) \
    X(cuStreamDestroy_v2, (CUstream), ()) \
    X(cuCtxEnablePeerAccess, (CUcontext, unsigned), ()) \
    X(cuGreenCtxCreate, (void *, void *, CUdevice, unsigned), ()) \
    X(cuDevicePrimaryCtxRetain, (CUcontext *, CUdevice), ()) \
    X(cuCtxCreate_v2, (CUcontext *, unsigned, CUdevice), ()) \
    X(cuCtxCreate_v3, (CUcontext *, void *, int, unsigned, CUdevice), ()) \
    X(cuCtxCreate_v4, (CUcontext *, void *, unsigned, CUdevice), ()) \
    X(cuCtxDetach, (CUcontext), ()) \
    X(cuCtxDestroy, (CUcontext), ()) \
    X(cuCtxDestroy_v2, (CUcontext), ()) \
    X(cuDevicePrimaryCtxReset, (CUdevice), ()) \
    X(cuDevicePrimaryCtxReset_v2, (CUdevice), ()) \
    X(cuDevicePrimaryCtxRelease, (CUdevice), ()) \
    X(cuDevicePrimaryCtxRelease_v2, (CUdevice), ())

/*
 * For a hook that only passes its arguments on, when those are all integers or pointers. On x86-64
 * and AArch64 each such argument travels in a word of its own, so their number is all that matters.
 */
#define SP_WORDS(X, name, count) X(name, (SP_WORDS_##count(uintptr_t)), (SP_WORDS_##count()))
#define SP_WORDS_PTSZ(X, name, count) SP_WORDS(X, name, count) SP_WORDS(X, name##_ptsz, count)
#define SP_WORDS_1(type) type a
#define SP_WORDS_2(type) SP_WORDS_1(type), type b
#define SP_WORDS_3(type) SP_WORDS_2(type), type c
#define SP_WORDS_4(type) SP_WORDS_3(type), type d
#define SP_WORDS_5(type) SP_WORDS_4(type), type e
#define SP_WORDS_6(type) SP_WORDS_5(type), type f
#define SP_WORDS_7(type) SP_WORDS_6(type), type g
#define SP_WORDS_8(type) SP_WORDS_7(type), type h
#define SP_WORDS_9(type) SP_WORDS_8(type), type i
#define SP_WORDS_10(type) SP_WORDS_9(type), type j
#define SP_WORDS_11(type) SP_WORDS_10(type), type k

/* These change the thread's context, and need no more of us. */
#define SP_SWITCHING_HOOKS(X) \
    SP_WORDS(X, cuCtxSetCurrent, 1) SP_WORDS(X, cuCtxPushCurrent, 1) SP_WORDS(X, cuCtxPushCurrent_v2, 1) \
    SP_WORDS(X, cuCtxPopCurrent, 1) SP_WORDS(X, cuCtxPopCurrent_v2, 1) SP_WORDS(X, cuCtxCreate, 3) \
    SP_WORDS(X, cuGLCtxCreate, 3) SP_WORDS(X, cuGLCtxCreate_v2, 3) \
    SP_WORDS(X, cuVDPAUCtxCreate, 5) SP_WORDS(X, cuVDPAUCtxCreate_v2, 5)

/* These can fail for want of device memory, and are then tried again after making room. */
#define SP_RETRYING_HOOKS(X) \
    /* Memory. */ \
    SP_WORDS(X, cuMemAllocManaged, 3) SP_WORDS(X, cuArrayCreate_v2, 2) \
    SP_WORDS(X, cuArray3DCreate_v2, 2) SP_WORDS(X, cuMipmappedArrayCreate, 3) \
    SP_WORDS(X, cuMemAddressReserve, 5) SP_WORDS(X, cuMemMap, 5) SP_WORDS(X, cuMemSetAccess, 4) \
    SP_WORDS_PTSZ(X, cuMemMapArrayAsync, 3) SP_WORDS(X, cuMemImportFromShareableHandle, 3) \
    SP_WORDS(X, cuMemHostRegister_v2, 3) \
    SP_WORDS(X, cuMemPoolSetAccess, 3) SP_WORDS(X, cuMemPoolExportToShareableHandle, 4) \
    SP_WORDS(X, cuMemPoolImportFromShareableHandle, 4) SP_WORDS(X, cuMemPoolExportPointer, 2) \
    SP_WORDS(X, cuMemPoolImportPointer, 3) SP_WORDS(X, cuImportExternalMemory, 2) \
    SP_WORDS(X, cuExternalMemoryGetMappedBuffer, 3) \
    SP_WORDS(X, cuExternalMemoryGetMappedMipmappedArray, 3) SP_WORDS(X, cuTexObjectCreate, 4) \
    SP_WORDS(X, cuSurfObjectCreate, 2) \
    /* Memory that several devices share. */ \
    SP_WORDS(X, cuMulticastCreate, 2) SP_WORDS(X, cuMulticastAddDevice, 2) \
    SP_WORDS(X, cuMulticastBindMem, 6) SP_WORDS(X, cuMulticastBindMem_v2, 7) \
    SP_WORDS(X, cuMulticastBindAddr, 5) SP_WORDS(X, cuMulticastBindAddr_v2, 6) \
    SP_WORDS(X, cuLogicalEndpointCreate, 2) SP_WORDS(X, cuLogicalEndpointImport, 3) \
    SP_WORDS(X, cuLogicalEndpointBindAddr, 6) SP_WORDS(X, cuLogicalEndpointBindMem, 7) \
    /* Code. Any of these may load a module that was left for later. */ \
    SP_WORDS(X, cuModuleLoad, 2) SP_WORDS(X, cuModuleLoadData, 2) \
    SP_WORDS(X, cuModuleLoadDataEx, 5) SP_WORDS(X, cuModuleLoadFatBinary, 2) \
    SP_WORDS(X, cuModuleGetFunction, 3) SP_WORDS(X, cuModuleGetGlobal_v2, 4) \
    SP_WORDS(X, cuModuleEnumerateFunctions, 3) SP_WORDS(X, cuLibraryLoadData, 8) \
    SP_WORDS(X, cuLibraryLoadFromFile, 8) SP_WORDS(X, cuLibraryGetKernel, 3) \
    SP_WORDS(X, cuLibraryGetModule, 2) SP_WORDS(X, cuLibraryGetGlobal, 4) \
    SP_WORDS(X, cuLibraryGetManaged, 4) SP_WORDS(X, cuLibraryGetUnifiedFunction, 3) \
    SP_WORDS(X, cuKernelGetFunction, 2) SP_WORDS(X, cuKernelGetAttribute, 4) \
    SP_WORDS(X, cuKernelSetAttribute, 4) SP_WORDS(X, cuKernelSetCacheConfig, 3) \
    SP_WORDS(X, cuFuncLoad, 1) SP_WORDS(X, cuFuncGetAttribute, 3) \
    SP_WORDS(X, cuFuncSetAttribute, 3) SP_WORDS(X, cuFuncSetCacheConfig, 2) \
    SP_WORDS(X, cuOccupancyMaxActiveBlocksPerMultiprocessor, 4) \
    SP_WORDS(X, cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 5) \
    SP_WORDS(X, cuOccupancyMaxPotentialBlockSize, 6) \
    SP_WORDS(X, cuOccupancyMaxPotentialBlockSizeWithFlags, 7) \
    SP_WORDS(X, cuOccupancyAvailableDynamicSMemPerBlock, 4) \
    SP_WORDS(X, cuOccupancyMaxPotentialClusterSize, 3) \
    SP_WORDS(X, cuOccupancyMaxActiveClusters, 3) \
    /* Streams, events and contexts. */ \
    SP_WORDS(X, cuStreamCreate, 2) SP_WORDS(X, cuStreamCreateWithPriority, 3) \
    SP_WORDS(X, cuGreenCtxStreamCreate, 4) SP_WORDS(X, cuEventCreate, 2) \
    SP_WORDS(X, cuIpcGetEventHandle, 2) SP_WORDS(X, cuImportExternalSemaphore, 2) \
    SP_WORDS(X, cuCtxSetLimit, 2) \
    /* Graphs. */ \
    SP_WORDS(X, cuGraphCreate, 2) SP_WORDS(X, cuGraphClone, 2) SP_WORDS(X, cuGraphAddNode, 5) \
    SP_WORDS(X, cuGraphAddNode_v2, 6) SP_WORDS(X, cuGraphAddKernelNode_v2, 5) \
    SP_WORDS(X, cuGraphAddMemAllocNode, 5) SP_WORDS(X, cuGraphKernelNodeSetParams_v2, 2) \
    SP_WORDS(X, cuGraphConditionalHandleCreate, 5) SP_WORDS(X, cuGraphInstantiate_v2, 5) \
    SP_WORDS(X, cuGraphInstantiateWithFlags, 3) SP_WORDS_PTSZ(X, cuGraphInstantiateWithParams, 3) \
    SP_WORDS(X, cuGraphExecUpdate_v2, 3) SP_WORDS(X, cuGraphExecNodeSetParams, 3) \
    SP_WORDS(X, cuGraphExecKernelNodeSetParams_v2, 3) SP_WORDS_PTSZ(X, cuGraphUpload, 2)

/* So can these. They queue work that may wait for a later call, and so must stay out of lulls. */
#define SP_LAUNCH_HOOKS(X) \
    SP_WORDS_PTSZ(X, cuLaunchKernel, 11) SP_WORDS_PTSZ(X, cuLaunchKernelEx, 4) \
    SP_WORDS_PTSZ(X, cuLaunchCooperativeKernel, 10) \
    SP_WORDS(X, cuLaunchCooperativeKernelMultiDevice, 3) SP_WORDS(X, cuLaunch, 1) \
    SP_WORDS(X, cuLaunchGrid, 3) SP_WORDS(X, cuLaunchGridAsync, 4) \
    SP_WORDS_PTSZ(X, cuGraphLaunch, 2) SP_WORDS_PTSZ(X, cuLaunchHostFunc, 3) \
    SP_WORDS_PTSZ(X, cuLaunchHostFunc_v2, 4) SP_WORDS_PTSZ(X, cuStreamAddCallback, 4) \
    SP_WORDS_PTSZ(X, cuStreamWaitEvent, 3) SP_WORDS(X, cuCtxWaitEvent, 2) \
    SP_WORDS(X, cuGreenCtxWaitEvent, 2) SP_WORDS_PTSZ(X, cuStreamWaitValue32, 4) \
    SP_WORDS_PTSZ(X, cuStreamWaitValue64, 4) SP_WORDS_PTSZ(X, cuStreamBatchMemOp, 4) \
    SP_WORDS_PTSZ(X, cuStreamWaitValue32_v2, 4) SP_WORDS_PTSZ(X, cuStreamWaitValue64_v2, 4) \
    SP_WORDS_PTSZ(X, cuStreamBatchMemOp_v2, 4) SP_WORDS_PTSZ(X, cuWaitExternalSemaphoresAsync, 4)

/* At these, the driver's pools give memory back. The argument of the last is unused. */
#define SP_SYNCHRONISING_HOOKS(X) \
    SP_WORDS_PTSZ(X, cuStreamSynchronize, 1) SP_WORDS(X, cuEventSynchronize, 1) \
    SP_WORDS(X, cuCtxSynchronize_v2, 1) SP_WORDS(X, cuCtxSynchronize, 1)

/* These are for the profile option. After the arguments come the stream and the copies: copies.c. */
#define SP_ASYNC_COPY(X, name, parameters, arguments, copies) \
    X(name, (SP_UNWRAP parameters, CUstream stream), (SP_UNWRAP arguments, stream), stream, copies) \
    X(name##_ptsz, (SP_UNWRAP parameters, CUstream stream), (SP_UNWRAP arguments, stream), stream, copies)
#define SP_COPY_PAIR(X, blocking, async, parameters, arguments, copies) \
    X(blocking, parameters, arguments, NULL, copies) \
    X(blocking##_ptds, parameters, arguments, NULL, copies) \
    SP_ASYNC_COPY(X, async, parameters, arguments, copies)
#define SP_BATCH const CUdeviceptr *to, const CUdeviceptr *from, const size_t *sizes, size_t count, void *a, void *b, size_t c
typedef struct sp_copy_3d sp_copy_3d_t;
#define SP_LINEAR_PAIR(X, blocking, async) \
    SP_COPY_PAIR(X, blocking, async, (CUdeviceptr to, CUdeviceptr from, size_t size), (to, from, size), LINEAR)
#define SP_COPY_HOOKS(X) \
    SP_LINEAR_PAIR(X, cuMemcpy, cuMemcpyAsync) \
    SP_LINEAR_PAIR(X, cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2) \
    SP_LINEAR_PAIR(X, cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2) \
    SP_LINEAR_PAIR(X, cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2) \
    SP_COPY_PAIR(X, cuMemcpyPeer, cuMemcpyPeerAsync, \
                 (CUdeviceptr to, CUcontext a, CUdeviceptr from, CUcontext b, size_t size), (to, a, from, b, size), LINEAR) \
    SP_COPY_PAIR(X, cuMemcpy2DUnaligned_v2, cuMemcpy2DAsync_v2, (const CUDA_MEMCPY2D *shape), (shape), FLAT) \
    SP_COPY_PAIR(X, cuMemcpy3D_v2, cuMemcpy3DAsync_v2, (const CUDA_MEMCPY3D *shape), (shape), SOLID) \
    SP_COPY_PAIR(X, cuMemcpy3DPeer, cuMemcpy3DPeerAsync, (const CUDA_MEMCPY3D_PEER *shape), (shape), SOLID) \
    SP_ASYNC_COPY(X, cuMemcpyWithAttributesAsync, (CUdeviceptr to, CUdeviceptr from, size_t size, void *a), (to, from, size, a), LINEAR) \
    SP_ASYNC_COPY(X, cuMemcpy3DWithAttributesAsync, (const sp_copy_3d_t *list, uint64_t a), (list, a), SOLIDS(1)) \
    SP_ASYNC_COPY(X, cuMemcpyBatchAsync, (SP_BATCH, void *d), (to, from, sizes, count, a, b, c, d), LINEARS) \
    SP_ASYNC_COPY(X, cuMemcpyBatchAsync_v2, (SP_BATCH), (to, from, sizes, count, a, b, c), LINEARS) \
    SP_ASYNC_COPY(X, cuMemcpy3DBatchAsync, (size_t count, const sp_copy_3d_t *list, void *a, uint64_t b), (count, list, a, b), SOLIDS(count)) \
    SP_ASYNC_COPY(X, cuMemcpy3DBatchAsync_v2, (size_t count, const sp_copy_3d_t *list, uint64_t a), (count, list, a), SOLIDS(count)) \
    X(cuMemcpy2D_v2, (const CUDA_MEMCPY2D *shape), (shape), NULL, FLAT) \
    X(cuMemcpy2D_v2_ptds, (const CUDA_MEMCPY2D *shape), (shape), NULL, FLAT)
// clang-format on

#define SP_UNWRAP(...) __VA_ARGS__
#define SP_HOOKS(X)                                                                                \
    SP_HAND_WRITTEN_HOOKS(X)                                                                       \
    SP_SWITCHING_HOOKS(X)                                                                          \
    SP_RETRYING_HOOKS(X) SP_LAUNCH_HOOKS(X) SP_SYNCHRONISING_HOOKS(X) SP_COPY_HOOKS(X)

#endif
