/*
 * Making a block look like an allocation of its own. The range, the attributes and the IPC handle
 * must agree, or a caller that asks for the range and sends an offset would add it twice.
 */
#include "base/log.h"
#include "host/host.h"
#include "ipc/ipc.h"
#include "pool/private.h"
#include "preload/hooks.h"
#include "preload/memops.h"
#include "preload/standins.h"
#include "preload/ucx.h"

/* The driver is asked about this in place of our free memory, and so answers as for its own. */
#define NOWHERE ((CUdeviceptr)SP_GRAIN)

typedef struct view {
    CUdeviceptr address; /* to ask the driver about */
    bool is_block;
    sp_extent_t block;
} view_t;

static view_t look_at(CUdeviceptr address, bool for_ucx)
{
    view_t view = {.address = address};
    void *ptr = sp_as_pointer(address);
    if (for_ucx || (view.is_block = sp_ipc_describe(ptr, &view.block)))
        return view;
    streampool_status_t status = sp_block_describe(ptr, &view.block);
    if (status == STREAMPOOL_ERROR_FOREIGN_POINTER)
        status = sp_host_describe(ptr, &view.block);
    view.is_block = !status;
    if (status == STREAMPOOL_ERROR_ALREADY_FREED)
        view.address = NOWHERE;
    return view;
}

/* No later block may inherit a slab whose flag is set. */
static bool note_sync_memops(const view_t *view, bool value)
{
    if (value)
        sp_block_spend_slab(sp_as_pointer(view->address), false);
    return sp_memops_set(&view->block, value);
}

/* A tagged block belongs to one of the driver's pools and to no context, and cannot be shared. */
static void correct_tagged(unsigned tag, CUpointer_attribute attribute, void *value)
{
    if (attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
        *(CUmemoryPool *)value = sp_standin_of_tag(tag)->handle;
    else if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        *(CUcontext *)value = NULL;
    else if (attribute == CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES)
        *(uint64_t *)value = CU_MEM_HANDLE_TYPE_NONE;
    else if (attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
        *(int *)value = 0;
}

static void correct(const view_t *view, CUpointer_attribute attribute, void *value)
{
    if (!view->is_block || !value)
        return;
    if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        *(CUdeviceptr *)value = view->block.start;
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        *(size_t *)value = view->block.size;
    else if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID)
        *(unsigned long long *)value = view->block.id;
    else if (view->block.tag)
        correct_tagged(view->block.tag, attribute, value);
    else if (attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        *(unsigned *)value = sp_memops_get(&view->block);
    else if (attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS)
        note_sync_memops(view, true); /* which the driver sets when it is asked for these */
}

HOOK(cuMemGetAddressRange_v2)(CUdeviceptr *start, size_t *size, CUdeviceptr address)
{
    SP_HOOK_BEGIN(REAL(cuMemGetAddressRange_v2), start, size, address);
    view_t view = look_at(address, SP_CALLED_BY_UCX());
    CUresult result = REAL(cuMemGetAddressRange_v2)(start, size, view.address);
    if (!result) {
        correct(&view, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, start);
        correct(&view, CU_POINTER_ATTRIBUTE_RANGE_SIZE, size);
    }
    return result;
}

HOOK(cuPointerGetAttribute)(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    SP_HOOK_BEGIN(REAL(cuPointerGetAttribute), value, attribute, address);
    view_t view = look_at(address, SP_CALLED_BY_UCX());
    CUresult result = REAL(cuPointerGetAttribute)(value, attribute, view.address);
    if (!result)
        correct(&view, attribute, value);
    return result;
}

HOOK(cuPointerGetAttributes)
(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address)
{
    SP_HOOK_BEGIN(REAL(cuPointerGetAttributes), count, attributes, values, address);
    view_t view = look_at(address, SP_CALLED_BY_UCX());
    CUresult result = REAL(cuPointerGetAttributes)(count, attributes, values, view.address);
    for (unsigned i = 0; !result && i < count; i++)
        correct(&view, attributes[i], values[i]);
    return result;
}

HOOK(cuPointerSetAttribute)(const void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    SP_HOOK_BEGIN(REAL(cuPointerSetAttribute), value, attribute, address);
    view_t view = look_at(address, SP_CALLED_BY_UCX());
    if (!view.is_block || !value || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return REAL(cuPointerSetAttribute)(value, attribute, view.address);
    if (view.block.tag)
        return CUDA_SUCCESS; /* pages, like the driver's pools, always have the flag */
    bool set = *(const unsigned *)value != 0;
    bool reaches_slab =
        set || (sp_memops_get(&view.block) && sp_block_spend_slab(sp_as_pointer(address), true));
    CUresult result =
        reaches_slab ? REAL(cuPointerSetAttribute)(value, attribute, address) : CUDA_SUCCESS;
    return result || note_sync_memops(&view, set) ? result : CUDA_ERROR_OUT_OF_MEMORY;
}

/* ---- Sharing ---- */

static bool is_tagged(CUdeviceptr address)
{
    sp_extent_t block;
    return !sp_block_describe(sp_as_pointer(address), &block) && block.tag;
}

/* A library that got a chunk's handle would take the chunk for the whole allocation. */
HOOK(cuMemRetainAllocationHandle)(void *handle, void *address)
{
    SP_HOOK_BEGIN(REAL(cuMemRetainAllocationHandle), handle, address);
    return !SP_CALLED_BY_UCX() && is_tagged((uintptr_t)address)
               ? CUDA_ERROR_INVALID_VALUE
               : REAL(cuMemRetainAllocationHandle)(handle, address);
}

/* Whoever has the descriptor can reach the memory for as long as they like. */
HOOK(cuMemGetHandleForAddressRange)
(void *handle, CUdeviceptr address, size_t size, unsigned type, unsigned long long flags)
{
    SP_HOOK_BEGIN(REAL(cuMemGetHandleForAddressRange), handle, address, size, type, flags);
    view_t view = look_at(address, SP_CALLED_BY_UCX());
    CUresult result = REAL(cuMemGetHandleForAddressRange)(handle, view.address, size, type, flags);
    if (!result && view.is_block)
        sp_block_spend_slab(sp_as_pointer(address), false);
    return result;
}

/* The driver's code cannot say what went wrong with a token, so we do. */
static CUresult ipc_result(streampool_status_t status)
{
    if (status == STREAMPOOL_ERROR_IPC)
        sp_log(SP_LOG_WARN, "%s", streampool_last_error());
    return sp_hook_result(status);
}

/*
 * As with the driver, the handle of an interior pointer opens at the start of its allocation. A
 * block that has its slab to itself gets the driver's own handle, which any process can open.
 */
HOOK(cuIpcGetMemHandle)(CUipcMemHandle *handle, CUdeviceptr address)
{
    SP_HOOK_BEGIN(REAL(cuIpcGetMemHandle), handle, address);
    if (SP_CALLED_BY_UCX()) {
        sp_mark_for_program(address);
        return REAL(cuIpcGetMemHandle)(handle, address);
    }
    void *start = NULL;
    streampool_status_t status = streampool_query(sp_as_pointer(address), &start, NULL);
    if (!handle || status == STREAMPOOL_ERROR_FOREIGN_POINTER)
        return REAL(cuIpcGetMemHandle)(handle, address);
    if (status || is_tagged(address))
        return REAL(cuIpcGetMemHandle)(handle, NOWHERE);
    if (sp_block_spend_slab(start, true))
        return REAL(cuIpcGetMemHandle)(handle, address);
    return ipc_result(streampool_ipc_export((streampool_ipc_handle_t *)handle, start));
}

static CUresult open_token(CUdeviceptr *address, const CUipcMemHandle *token, unsigned flags)
{
    void *ptr = NULL;
    CUresult result =
        address ? ipc_result(sp_ipc_import(&ptr, token, flags)) : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        *address = (uintptr_t)ptr;
    return result;
}

/* Mapping another process's memory takes some of this device's. */
static CUresult open_handle(CUresult (*real)(CUdeviceptr *, CUipcMemHandle, unsigned),
                            CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    bool is_token = sp_ipc_is_token(&handle);
    CUresult result = is_token ? open_token(address, &handle, flags) : real(address, handle, flags);
    if (sp_hook_made_room(result, 0))
        result = is_token ? open_token(address, &handle, flags) : real(address, handle, flags);
    return result;
}

HOOK(cuIpcOpenMemHandle_v2)(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    SP_HOOK_BEGIN(REAL(cuIpcOpenMemHandle_v2), address, handle, flags);
    return open_handle(REAL(cuIpcOpenMemHandle_v2), address, handle, flags);
}

HOOK(cuIpcOpenMemHandle)(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    SP_HOOK_BEGIN(REAL(cuIpcOpenMemHandle), address, handle, flags);
    return open_handle(REAL(cuIpcOpenMemHandle), address, handle, flags);
}

HOOK(cuIpcCloseMemHandle)(CUdeviceptr address)
{
    SP_HOOK_BEGIN(REAL(cuIpcCloseMemHandle), address);
    if (SP_CALLED_BY_UCX())
        return REAL(cuIpcCloseMemHandle)(address);
    sp_memops_forget(address);
    streampool_status_t status = streampool_ipc_close(sp_as_pointer(address));
    if (status != STREAMPOOL_ERROR_FOREIGN_POINTER)
        return sp_hook_result(status);
    /* A second close must not unmap a slab from under its other imports. */
    return REAL(cuIpcCloseMemHandle)(sp_ipc_maps(address) ? NOWHERE : address);
}
