#include "store/nvtx.h"

#if SP_HAVE_NVTX_MEMORY

#include <nvtx3/nvToolsExtMem.h>
#include <pthread.h>

static nvtxDomainHandle_t domain; /* made with the first heap */

static void create_domain(void)
{
    domain = nvtxDomainCreateA("streampool");
}

void *sp_nvtx_add_heap(uint64_t start, uint64_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    nvtxMemVirtualRangeDesc_t range = {.size = size, .ptr = sp_as_pointer(start)};
    nvtxMemHeapDesc_t heap = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                              .structSize = sizeof heap,
                              .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                              .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                              .typeSpecificDescSize = sizeof range,
                              .typeSpecificDesc = &range};
    pthread_once(&once, create_domain);
    return nvtxMemHeapRegister(domain, &heap);
}

void sp_nvtx_remove_heap(void *heap)
{
    nvtxMemHeapUnregister(domain, heap);
}

void sp_nvtx_add_region(void *heap, uint64_t start, uint64_t size)
{
    nvtxMemVirtualRangeDesc_t range = {.size = size, .ptr = sp_as_pointer(start)};
    nvtxMemRegionsRegisterBatch_t batch = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                           .structSize = sizeof batch,
                                           .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                           .heap = heap,
                                           .regionCount = 1,
                                           .regionDescElementSize = sizeof range,
                                           .regionDescElements = &range};
    nvtxMemRegionsRegister(domain, &batch);
}

void sp_nvtx_remove_region(uint64_t start)
{
    nvtxMemRegionRef_t region = {.pointer = sp_as_pointer(start)};
    nvtxMemRegionsUnregisterBatch_t batch = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                             .structSize = sizeof batch,
                                             .refType = NVTX_MEM_REGION_REF_TYPE_POINTER,
                                             .refCount = 1,
                                             .refElementSize = sizeof region,
                                             .refElements = &region};
    nvtxMemRegionsUnregister(domain, &batch);
}

#else

void *sp_nvtx_add_heap(uint64_t start, uint64_t size)
{
    (void)start, (void)size;
    return NULL;
}

void sp_nvtx_remove_heap(void *heap)
{
    (void)heap;
}

void sp_nvtx_add_region(void *heap, uint64_t start, uint64_t size)
{
    (void)heap, (void)start, (void)size;
}

void sp_nvtx_remove_region(uint64_t start)
{
    (void)start;
}

#endif
