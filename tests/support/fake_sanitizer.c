/* What compute-sanitizer injects through NVTX. This one aborts at a call that makes no sense. */
#include "support/fake_sanitizer.h"

#include "store/nvtx.h"

#if SP_HAVE_NVTX_MEMORY

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExtMem.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>

#define EXPORTED __attribute__((visibility("default")))

typedef struct bytes {
    uintptr_t start, end;
} bytes_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *heaps, *regions; /* tsearch() trees of bytes_t */
static size_t region_count, ended_heap_count;

static void demand(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "the fake sanitizer demands %s\n", what);
    abort();
}

static int compare(const void *left, const void *right)
{
    const bytes_t *a = left;
    const bytes_t *b = right;
    return (a->start >= b->end) - (b->start >= a->end);
}

static bytes_t *find(void **tree, bytes_t bytes)
{
    bytes_t **found = tfind(&bytes, tree, compare);
    return found ? *found : NULL;
}

static bool covers(const bytes_t *outer, bytes_t inner)
{
    return outer && outer->start <= inner.start && inner.end <= outer->end;
}

static bytes_t *add(void **tree, bytes_t bytes)
{
    bytes_t *copy = malloc(sizeof *copy);
    demand(copy != NULL, "host memory");
    *copy = bytes;
    demand(tsearch(copy, tree, compare) != NULL, "host memory");
    region_count += tree == &regions;
    return copy;
}

static void remove_within(void **tree, bytes_t bytes)
{
    for (bytes_t *found; (found = find(tree, bytes));) {
        tdelete(found, tree, compare);
        free(found);
        region_count -= tree == &regions;
    }
}

static bytes_t bytes_of(const nvtxMemVirtualRangeDesc_t *range, size_t size_of_range)
{
    demand(size_of_range == sizeof *range && range->size, "a range with some bytes");
    return (bytes_t){(uintptr_t)range->ptr, (uintptr_t)range->ptr + range->size};
}

/* ---- The calls of NVTX ---- */

/* The real tool sees the driver free a heap. This one finds out when the addresses come again. */
static nvtxMemHeapHandle_t add_heap(nvtxDomainHandle_t domain, const nvtxMemHeapDesc_t *heap)
{
    demand(domain && heap->extCompatID == NVTX_EXT_COMPATID_MEM &&
               heap->structSize == sizeof *heap && heap->type == NVTX_MEM_TYPE_VIRTUAL_ADDRESS &&
               heap->usage == NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
           "a sub-allocator of virtual addresses");
    bytes_t bytes = bytes_of(heap->typeSpecificDesc, heap->typeSpecificDescSize);
    pthread_mutex_lock(&lock);
    remove_within(&heaps, bytes);
    remove_within(&regions, bytes);
    void *handle = add(&heaps, bytes);
    pthread_mutex_unlock(&lock);
    return handle;
}

static void remove_heap(nvtxDomainHandle_t domain, nvtxMemHeapHandle_t heap)
{
    pthread_mutex_lock(&lock);
    const bytes_t bytes = *(bytes_t *)heap;
    demand(domain && find(&heaps, bytes) == (void *)heap, "a heap that exists");
    remove_within(&heaps, bytes);
    remove_within(&regions, bytes);
    ended_heap_count++;
    pthread_mutex_unlock(&lock);
}

static void add_region(nvtxDomainHandle_t domain, const nvtxMemRegionsRegisterBatch_t *batch)
{
    demand(domain && batch->extCompatID == NVTX_EXT_COMPATID_MEM &&
               batch->structSize == sizeof *batch && batch->regionCount == 1 &&
               batch->regionType == NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
           "one region of virtual addresses");
    bytes_t bytes = bytes_of(batch->regionDescElements, batch->regionDescElementSize);
    pthread_mutex_lock(&lock);
    const bytes_t *heap = find(&heaps, bytes);
    demand(covers(heap, bytes) && heap == (void *)batch->heap, "a region within its heap");
    demand(!find(&regions, bytes), "regions that do not overlap");
    add(&regions, bytes);
    pthread_mutex_unlock(&lock);
}

static void remove_region(nvtxDomainHandle_t domain, const nvtxMemRegionsUnregisterBatch_t *batch)
{
    demand(domain && batch->extCompatID == NVTX_EXT_COMPATID_MEM &&
               batch->structSize == sizeof *batch && batch->refCount == 1 &&
               batch->refType == NVTX_MEM_REGION_REF_TYPE_POINTER,
           "one pointer to a region");
    uintptr_t start = (uintptr_t)batch->refElements->pointer;
    pthread_mutex_lock(&lock);
    const bytes_t *region = find(&regions, (bytes_t){start, start + 1});
    demand(region && region->start == start, "the start of a region");
    remove_within(&regions, *region);
    pthread_mutex_unlock(&lock);
}

static nvtxDomainHandle_t create_domain(const char *name)
{
    return (nvtxDomainHandle_t)name;
}

EXPORTED int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get);
EXPORTED int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get)
{
    const NvtxExportTableCallbacks *callbacks = get(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table = NULL;
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &(unsigned){0});
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    return 1;
}

int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module)
{
    demand(module->moduleId == NVTX_EXT_MODULEID_MEM, "the extension for memory");
    intptr_t *slots = module->segments->functionSlots;
    slots[NVTX3EXT_CBID_nvtxMemHeapRegister] = (intptr_t)add_heap;
    slots[NVTX3EXT_CBID_nvtxMemHeapUnregister] = (intptr_t)remove_heap;
    slots[NVTX3EXT_CBID_nvtxMemRegionsRegister] = (intptr_t)add_region;
    slots[NVTX3EXT_CBID_nvtxMemRegionsUnregister] = (intptr_t)remove_region;
    return 1;
}

/* ---- The tests' questions ---- */

static bool allows(const void *start, size_t size)
{
    bytes_t bytes = {(uintptr_t)start, (uintptr_t)start + size};
    pthread_mutex_lock(&lock);
    bool allowed = covers(find(&regions, bytes), bytes);
    pthread_mutex_unlock(&lock);
    return allowed;
}

static size_t read_count(const size_t *count)
{
    pthread_mutex_lock(&lock);
    size_t value = *count;
    pthread_mutex_unlock(&lock);
    return value;
}

static size_t count_regions(void)
{
    return read_count(&region_count);
}

static size_t count_ended_heaps(void)
{
    return read_count(&ended_heap_count);
}

EXPORTED const fake_sanitizer_t fake_sanitizer = {allows, count_regions, count_ended_heaps};

#endif
