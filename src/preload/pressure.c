/* The hooks on calls that need device memory which we do not serve. */
#include "pool/private.h"
#include "preload/hooks.h"

/* ---- Making room ---- */

/* That waits for the device, so a call that could never fit fails at once, as it does bare. */
static bool made_room_here(size_t size)
{
    return !sp_reclaim_is_hopeless(size) && sp_reclaim_for_others(NULL);
}

static bool made_room_at_neighbours(size_t size)
{
    CUdevice device = 0;
    return !sp_real.driver->context_device(&device) &&
           sp_neighbours_make_room_for_others(device, size);
}

static bool ran_out(CUresult result)
{
    return SP_UNLIKELY(result == CUDA_ERROR_OUT_OF_MEMORY);
}

/* The neighbours come first. Given a size, they are asked only for what our own pools lack. */
bool sp_hook_made_room(CUresult result, size_t size)
{
    bool at_neighbours = ran_out(result) && made_room_at_neighbours(size);
    return (ran_out(result) && made_room_here(size)) || at_neighbours;
}

bool sp_hook_made_room_on(CUdevice device, CUresult result)
{
    bool at_neighbours = ran_out(result) && sp_neighbours_make_room_for_others(device, 0);
    return (ran_out(result) && made_room_here(0)) || at_neighbours;
}

/* ---- Calls that do not say how much they need ---- */

// NOLINTBEGIN(bugprone-macro-parentheses): the lists bring their own

/* The neighbours would give all that they have, so our own memory is tried first. */
#define TRY_AND_RETRY(call)                                                                        \
    CUresult result = call;                                                                        \
    if (ran_out(result) && made_room_here(0))                                                      \
        result = call;                                                                             \
    if (ran_out(result) && made_room_at_neighbours(0))                                             \
    result = call

#define RETRY(symbol, parameters, arguments)                                                       \
    CUresult hook_##symbol parameters                                                              \
    {                                                                                              \
        SP_HOOK_BEGIN(sp_real.real_##symbol, SP_UNWRAP arguments);                                 \
        TRY_AND_RETRY(sp_real.real_##symbol arguments);                                            \
        return result;                                                                             \
    }

#define LAUNCH(symbol, parameters, arguments)                                                      \
    CUresult hook_##symbol parameters                                                              \
    {                                                                                              \
        SP_HOOK_BEGIN(sp_real.real_##symbol, SP_UNWRAP arguments);                                 \
        sp_launch_begin();                                                                         \
        TRY_AND_RETRY(sp_real.real_##symbol arguments);                                            \
        sp_launch_end();                                                                           \
        return result;                                                                             \
    }
// NOLINTEND(bugprone-macro-parentheses)

SP_RETRYING_HOOKS(RETRY)
SP_LAUNCH_HOOKS(LAUNCH)

/* ---- Calls that say how much they need ---- */

HOOK(cuMemAllocPitch_v2)
(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element)
{
    SP_HOOK_BEGIN(REAL(cuMemAllocPitch_v2), address, pitch, width, height, element);
    CUresult result = REAL(cuMemAllocPitch_v2)(address, pitch, width, height, element);
    return sp_hook_made_room(result, width * height)
               ? REAL(cuMemAllocPitch_v2)(address, pitch, width, height, element)
               : result;
}

static bool made_room_for_chunk(CUresult result, size_t size, CUmemLocation location)
{
    CUdevice current = 0;
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return made_room_here(0);
    bool is_current = !sp_real.driver->context_device(&current) && current == location.id;
    return is_current ? sp_hook_made_room(result, size) : sp_hook_made_room_on(location.id, result);
}

HOOK(cuMemCreate)
(void *handle, size_t size, const CUmemAllocationProp *kind, unsigned long long flags)
{
    SP_HOOK_BEGIN(REAL(cuMemCreate), handle, size, kind, flags);
    CUresult result = REAL(cuMemCreate)(handle, size, kind, flags);
    return ran_out(result) && kind && made_room_for_chunk(result, size, kind->location)
               ? REAL(cuMemCreate)(handle, size, kind, flags)
               : result;
}
