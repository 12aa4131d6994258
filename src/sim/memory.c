/* Device memory: the allocations, and the room that they take. */
#include "sim/internal.h"

#include <search.h>
#include <stdlib.h>
#include <unistd.h>

static uint64_t capacity = 80 * SP_GIB;
static uint64_t last_id;
static sp_list_t allocations = {&allocations, &allocations};
static void *by_address; /* a tsearch() tree of the same, and of the mappings */

static int compare(const void *left, const void *right)
{
    const allocation_t *a = left;
    const allocation_t *b = right;
    return (a->start >= b->start + b->size) - (b->start >= a->start + a->size);
}

allocation_t *memory_find_any(uint64_t start, uint64_t size)
{
    allocation_t **found =
        tfind(&(allocation_t){.start = start, .size = size}, &by_address, compare);
    return found ? *found : NULL;
}

allocation_t *memory_find(uint64_t address)
{
    return memory_find_any(address, 1);
}

allocation_t *memory_find_import(const origin_t *origin)
{
    SP_LIST_EACH (link, &allocations) {
        allocation_t *allocation = SP_LIST_ITEM(link, allocation_t, link);
        if (allocation->origin.pid == origin->pid && allocation->origin.id == origin->id)
            return allocation;
    }
    return NULL;
}

/* ---- What allocations take from the device ---- */

bool memory_take_room(CUdevice device, uint64_t size)
{
    if (size > sp_less(capacity, machine_used(device)))
        return false;
    machine_count(device, (int64_t)size);
    return true;
}

void memory_give_room_back(CUdevice device, uint64_t size)
{
    machine_count(device, -(int64_t)size);
}

/*
 * As on a GPU, an allocation above 1 MiB takes whole pages, and smaller ones share pages and leave
 * holes there. Only the counting is the same: each allocation still has addresses of its own.
 */
typedef struct page {
    sp_list_t link;
    const context_t *context;
    sp_list_t tenants; /* by offset */
    uint64_t used;
} page_t;

static sp_list_t pages = {&pages, &pages}; /* those that were used last come first */

static uint64_t room_for(const allocation_t *allocation)
{
    return sp_align_up(allocation->size, 512);
}

/* Puts the allocation in the page's first hole that is large enough, if there is one. */
static bool move_in(page_t *page, allocation_t *allocation)
{
    uint64_t size = room_for(allocation);
    if (page->context != allocation->context || page->used + size > SIM_PAGE)
        return false;
    uint64_t offset = 0;
    sp_list_t *next = page->tenants.next;
    for (; next != &page->tenants; next = next->next) {
        const allocation_t *tenant = SP_LIST_ITEM(next, allocation_t, in_page);
        if (offset + size <= tenant->page_offset)
            break;
        offset = tenant->page_offset + room_for(tenant);
    }
    if (offset + size > SIM_PAGE)
        return false;
    allocation->page = page;
    allocation->page_offset = offset;
    page->used += size;
    sp_list_append(next, &allocation->in_page);
    sp_list_remove(&page->link);
    sp_list_prepend(&pages, &page->link);
    return true;
}

static bool take_room(allocation_t *allocation)
{
    bool small = allocation->size <= SP_MIB;
    for (sp_list_t *link = pages.next; small && link != &pages; link = link->next)
        if (move_in(SP_LIST_ITEM(link, page_t, link), allocation))
            return true;
    page_t *page = small ? calloc(1, sizeof *page) : NULL;
    if ((small && !page) ||
        !memory_take_room(allocation->context->device, sp_align_up(allocation->size, SIM_PAGE))) {
        free(page);
        return false;
    }
    if (page) {
        page->context = allocation->context;
        sp_list_init(&page->tenants);
        sp_list_append(&pages, &page->link);
        move_in(page, allocation);
    }
    return true;
}

static void give_room_back(allocation_t *allocation)
{
    page_t *page = allocation->page;
    if (page) {
        sp_list_remove(&allocation->in_page);
        if ((page->used -= room_for(allocation)))
            return;
        sp_list_remove(&page->link);
        free(page);
    }
    memory_give_room_back(allocation->context->device, sp_align_up(allocation->size, SIM_PAGE));
}

/* ---- Allocations ---- */

CUresult memory_add_mapping(uint64_t start, chunk_t *chunk)
{
    allocation_t *mapping = malloc(sizeof *mapping);
    if (mapping)
        *mapping = (allocation_t){.start = start,
                                  .size = chunk->size,
                                  .id = ++last_id,
                                  .kind = MEMORY_MAPPED,
                                  .device = chunk->device,
                                  .chunk = chunk};
    if (!mapping || !tsearch(mapping, &by_address, compare)) {
        free(mapping);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return CUDA_SUCCESS; // NOLINT(clang-analyzer-unix.Malloc): the tree has the mapping
}

void memory_remove_mapping(allocation_t *mapping)
{
    tdelete(mapping, &by_address, compare);
    free(mapping);
}

void memory_hide(allocation_t *allocation)
{
    tdelete(allocation, &by_address, compare);
    sp_list_remove(&allocation->link);
}

void memory_discard(allocation_t *allocation)
{
    if (allocation->kind == MEMORY_DEVICE)
        give_room_back(allocation);
    if (allocation->kind == MEMORY_DEVICE && allocation->origin.pid)
        close(allocation->origin.file);
    if (allocation->start)
        addresses_give_back(allocation->start, sp_align_up(allocation->size, SIM_PAGE));
    free(allocation->history.accesses);
    free(allocation);
}

static void release(allocation_t *allocation)
{
    memory_hide(allocation);
    memory_discard(allocation);
}

static CUresult give_addresses(allocation_t *allocation)
{
    allocation->start = addresses_take(sp_align_up(allocation->size, SIM_PAGE), SIM_PAGE);
    sp_list_append(&allocations, &allocation->link);
    if (allocation->start && tsearch(allocation, &by_address, compare))
        return CUDA_SUCCESS;
    release(allocation);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult memory_add_pooled(CUdeviceptr *address, uint64_t size, CUmemoryPool pool, CUdevice device)
{
    allocation_t *allocation = malloc(sizeof *allocation);
    if (!allocation)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *allocation = (allocation_t){
        .size = size, .id = ++last_id, .kind = MEMORY_POOLED, .device = device, .pool = pool};
    SIM_TRY(give_addresses(allocation));
    *address = allocation->start;
    return CUDA_SUCCESS;
}

CUresult memory_allocate(uint64_t size, memory_kind_t kind, allocation_t **out)
{
    context_t *context = NULL;
    SIM_TRY(context_current(&context));
    SIM_TRY(context->fault);
    SIM_TRY(capture_check(NULL));
    allocation_t *allocation = size <= SP_GIB * SP_KIB ? malloc(sizeof *allocation) : NULL;
    if (!allocation)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *allocation = (allocation_t){
        .size = size, .id = ++last_id, .kind = kind, .context = context, .device = context->device};
    if (kind == MEMORY_DEVICE && !take_room(allocation)) {
        free(allocation);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    SIM_TRY(give_addresses(allocation));
    *out = allocation;
    return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *address, size_t size)
{
    context_t *context = NULL;
    allocation_t *allocation = NULL;
    SIM_TRY(context_current(&context));
    SIM_TRY(address && size ? memory_allocate(size, MEMORY_DEVICE, &allocation)
                            : CUDA_ERROR_INVALID_VALUE);
    *address = allocation->start;
    return CUDA_SUCCESS;
}

void memory_drop_context(const context_t *context)
{
    SP_LIST_EACH (link, &allocations) {
        allocation_t *allocation = SP_LIST_ITEM(link, allocation_t, link);
        if (allocation->context == context)
            release(allocation);
    }
}

CUresult memory_free(uint64_t address, memory_kind_t kind)
{
    allocation_t *allocation = memory_find(address);
    if (!allocation || allocation->start != address || allocation->kind != kind)
        return address ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    SIM_TRY(allocation->context->fault);
    SIM_TRY(capture_check(NULL));
    SIM_TRY(queue_wait_context(allocation->context));
    if (memory_find(address) != allocation)
        return CUDA_ERROR_INVALID_VALUE;
    release(allocation);
    return CUDA_SUCCESS;
}

PATCHABLE CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    SIM_ENTER();
    return allocate(address, size);
}

/* The 32-bit ancestor, which the resolver gives for old versions. */
PATCHABLE CUresult cuMemAlloc(unsigned *address, unsigned size)
{
    SIM_ENTER();
    *address = 0;
    return size ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_INVALID_VALUE;
}

PATCHABLE CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
    SIM_ENTER();
    (void)flags;
    return allocate(address, size);
}

static CUresult free_any(CUdeviceptr address, CUstream stream)
{
    allocation_t *allocation = memory_find(address);
    return allocation && allocation->pool && allocation->start == address
               ? mempool_free(allocation, stream)
               : memory_free(address, MEMORY_DEVICE);
}

PATCHABLE CUresult cuMemFree_v2(CUdeviceptr address)
{
    SIM_ENTER();
    return free_any(address, CU_STREAM_LEGACY);
}

PATCHABLE CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    SIM_ENTER();
    return free_any(address, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream)
{
    return cuMemFreeAsync(address, stream ? stream : CU_STREAM_PER_THREAD);
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    SIM_ENTER();
    context_t *context = NULL;
    SIM_TRY(context_current(&context));
    *free_bytes = capacity - sp_min(capacity, machine_used(context->device));
    *total_bytes = capacity;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    SIM_ENTER();
    (void)device;
    *bytes = capacity;
    return CUDA_SUCCESS;
}

PATCHABLE CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width,
                                      size_t height, unsigned element)
{
    SIM_ENTER();
    (void)element;
    return allocate(address, (*pitch = sp_align_up(width, 512)) * height);
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags)
{
    SIM_ENTER();
    allocation_t *allocation = NULL;
    if (!pointer || flags > 7)
        return CUDA_ERROR_INVALID_VALUE;
    if (size)
        SIM_TRY(memory_allocate(size, MEMORY_PINNED, &allocation));
    if (allocation)
        allocation->flags = flags;
    *pointer = allocation ? sp_as_pointer(allocation->start) : NULL;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **pointer, size_t size)
{
    return cuMemHostAlloc(pointer, size, 0);
}

PATCHABLE CUresult cuMemFreeHost(void *pointer)
{
    SIM_ENTER();
    return memory_free((uintptr_t)pointer, MEMORY_PINNED);
}

void sim_set_memory(size_t bytes)
{
    SIM_LOCK();
    capacity = bytes;
}
