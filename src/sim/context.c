/* Devices, contexts, and each thread's stack of them. */
#include "sim/internal.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define SYNC_MEMOPS 0x80U /* cuda.h has it from 12.1 */

static context_t primaries[SIM_DEVICES] = {{.primary = true}, {.primary = true}};
static context_t *created; /* never freed, so a stale handle gives an error */
static unsigned long long last_id;
static pthread_key_t exit_key;

static _Thread_local struct {
    context_t *contexts[32];
    size_t depth;
} stack;

static _Thread_local bool forgetting;

/* Like the driver's, this key is made in cuInit, so keys made later find the thread forgotten. */
static void forget_thread(void *unused)
{
    SIM_LOCK();
    (void)unused;
    stack.depth = 0;
    forgetting = true;
    stream_drop_thread();
    forgetting = false;
}

bool context_is_forgetting_thread(void)
{
    return forgetting;
}

void context_watch_exits(void)
{
    pthread_key_create(&exit_key, forget_thread);
}

static context_t *top(void)
{
    return stack.depth ? stack.contexts[stack.depth - 1] : NULL;
}

/* The driver frees a destroyed context that is not a primary one, and may crash on its handle. */
static void check_handle(const context_t *context)
{
    if (context && !context->primary && !SP_LOAD(context->id))
        checker_object("the handle of a destroyed context was used");
}

static CUresult push(context_t *context)
{
    check_handle(context);
    if (!context || stack.depth == SP_COUNT(stack.contexts))
        return CUDA_ERROR_INVALID_VALUE;
    stack.contexts[stack.depth++] = context;
    pthread_setspecific(exit_key, &stack);
    return CUDA_SUCCESS;
}

static CUresult check(const context_t *context)
{
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    return SP_LOAD(context->id) ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult context_current(context_t **context)
{
    SIM_TRY(check(*context = top()));
    return (*context)->parent ? check(*context = (*context)->parent) : CUDA_SUCCESS;
}

context_t *context_current_green(void)
{
    return top() && top()->parent ? top() : NULL;
}

static void start(context_t *context, CUdevice device)
{
    context->device = device;
    context->flags = CU_CTX_SCHED_AUTO;
    context->legacy = NULL;
    context->fault = CUDA_SUCCESS;
    sp_list_init(&context->streams);
    SP_STORE(context->id, ++last_id);
}

void context_start(context_t *context, CUdevice device)
{
    context->next = created;
    start(created = context, device);
}

static CUresult stop(context_t *context)
{
    if (check(context))
        return CUDA_SUCCESS;
    SIM_TRY(queue_wait_context(context));
    SP_LIST_EACH (link, &context->streams) {
        capture_abandon(SP_LIST_ITEM(link, stream_t, in_context));
        sp_list_remove(link);
    }
    memory_drop_context(context);
    event_drop_context(context);
    SP_STORE(context->id, 0);
    return CUDA_SUCCESS;
}

/* ---- Devices ---- */

static CUresult check_device(CUdevice device)
{
    return device >= 0 && device < SIM_DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count)
{
    SIM_ENTER();
    *count = SIM_DEVICES;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    SIM_ENTER();
    *device = ordinal;
    return check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device)
{
    SIM_ENTER();
    snprintf(name, (size_t)capacity, "streampool simulated device");
    return check_device(device);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    SIM_ENTER();
    *uuid = machine_uuid(device);
    return check_device(device);
}

/* UCX's build for CUDA 12 calls this one. */
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    return cuDeviceGetUuid_v2(uuid, device);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    SIM_ENTER();
    *value = attribute == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING ||
             attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ||
             attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
    if (attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)
        *value = device + 1;
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = 9; /* Numba refuses a device with none */
    if (attribute == SP_ATTRIBUTE_DECOMPRESSION)
        *value = device; /* the second device has an engine */
    return check_device(device);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    SIM_ENTER();
    SIM_TRY(check_device(device));
    *can = device != peer;
    return check_device(peer);
}

CUresult context_retain_primary(context_t **context, CUdevice device)
{
    SIM_TRY(check_device(device));
    *context = &primaries[device];
    if (check(*context))
        start(*context, device);
    (*context)->retains++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    SIM_ENTER();
    return context_retain_primary(context, device);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    SIM_ENTER();
    SIM_TRY(check_device(device));
    *flags = 0;
    *active = check(&primaries[device]) == CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    SIM_ENTER();
    SIM_TRY(check_device(device));
    if (!primaries[device].retains)
        return CUDA_ERROR_INVALID_CONTEXT;
    return --primaries[device].retains ? CUDA_SUCCESS : stop(&primaries[device]);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    SIM_ENTER();
    SIM_TRY(check_device(device));
    return stop(&primaries[device]);
}

/* ---- Contexts ---- */

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *params, unsigned flags, CUdevice device)
{
    (void)params;
#else
CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device)
{
#endif
    SIM_ENTER();
    (void)flags;
    SIM_TRY(check_device(device));
    if (!(*context = calloc(1, sizeof **context)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    context_start(*context, device);
    return push(*context);
}

static CUresult destroy(CUcontext context)
{
    SIM_TRY(check(context));
    stack.depth -= top() == context;
    return stop(context);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    SIM_ENTER();
    return destroy(context);
}

CUresult cuCtxDestroy(CUcontext context)
{
    SIM_ENTER();
    return destroy(context);
}

CUresult cuCtxAttach(CUcontext *context, unsigned flags)
{
    SIM_ENTER();
    SIM_TRY(flags ? CUDA_ERROR_INVALID_VALUE : context_current(context));
    (*context)->retains++;
    return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext context)
{
    SIM_ENTER();
    if (!context || context != top())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!context->retains)
        return destroy(context);
    context->retains--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    SIM_TRY(call_without_lock(__func__));
    *context = top();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    SIM_ENTER();
    stack.depth -= stack.depth > 0;
    return context ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    SIM_ENTER();
    return push(context);
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    SIM_ENTER();
    if (!top())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context)
        *context = top();
    stack.depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    SIM_TRY(call_without_lock(__func__));
    check_handle(context);
    context = context ? context : top();
    SIM_TRY(check(context));
    *id = SP_LOAD(context->id);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    SIM_ENTER();
    if (!top())
        return CUDA_ERROR_INVALID_CONTEXT;
    *device = top()->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned *flags)
{
    SIM_ENTER();
    SIM_TRY(check(top()));
    *flags = top()->flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned flags)
{
    SIM_ENTER();
    SIM_TRY(check(top()));
    SIM_TRY(capture_check(top()));
    if (flags & ~top()->flags & SYNC_MEMOPS)
        SIM_TRY(queue_wait_context(top()));
    top()->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    SIM_ENTER();
    context_t *context = NULL;
    SIM_TRY(context_current(&context));
    SIM_TRY(context->fault);
    SIM_TRY(capture_check(context));
    return mempool_after_wait(queue_wait_context(context));
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    SIM_ENTER();
    SIM_TRY(check(top()));
    SIM_TRY(check(peer));
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    return peer->device == top()->device ? CUDA_ERROR_PEER_ACCESS_UNSUPPORTED : CUDA_SUCCESS;
}
