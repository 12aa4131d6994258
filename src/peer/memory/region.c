#include "peer/memory/region.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/option.h"
#include "peer/memory/copy.h"

#include <stdlib.h>
#include <unistd.h>

#define HOST_WINDOW_SIZE (32 * SP_MIB)

/* Between two tries at a region that could not be made. A try can wait for the device. */
#define SHORTEST_PAUSE SP_SECOND
#define LONGEST_PAUSE (64 * SP_SECOND)

/* Each piece costs the host more than its copy costs a GPU, so pieces are large. */
enum {
    MOST_SLOTS_IN_A_PIECE = 8
};

/* The name of a window. A slab's name is its address. */
enum {
    WINDOW
};

static sp_region_t *regions;

/* ---- Making them ---- */

/* On a device that is nearly full, a smaller window is still far quicker than the host. */
static streampool_status_t take_device_window(sp_plain_t *memory)
{
    size_t free_bytes = 0;
    size_t total = 0;
    CUresult result = sp_driver_open()->memory_info(&free_bytes, &total);
    if (result)
        return sp_driver_status(result, "cuMemGetInfo");
    uint64_t wanted = sp_plain_pages(sp_option_bytes(SP_OPTION_WINDOW_SIZE, total));
    uint64_t size = sp_min(wanted, free_bytes / 2 / SP_PAGE * SP_PAGE);
    return size ? sp_plain_take(size, memory) : STREAMPOOL_ERROR_OUT_OF_MEMORY;
}

static streampool_status_t take_memory(const sp_region_t *region, sp_plain_t *memory)
{
    if (region->context_id)
        return take_device_window(memory);
    *memory = (sp_plain_t){(uintptr_t)malloc(HOST_WINDOW_SIZE), .size = HOST_WINDOW_SIZE};
    return memory->start ? STREAMPOOL_SUCCESS : SP_FAIL_HOST_MEMORY();
}

/* Returns whether the memory is registered, and has its key. */
static bool publish(sp_region_t *region, const sp_plain_t *memory)
{
    static uint32_t last_number;
    sp_medium_t medium = region->context_id ? SP_MEDIUM_IPC : SP_MEDIUM_NETWORK;
    region->key = (sp_key_t){++last_number, medium, memory->start, memory->size,
                             .process_id = (uint64_t)getpid()};
    region->slot_size = region->name == WINDOW ? memory->size / SP_WINDOW_SLOTS : 0;
    return !(region->context_id && sp_plain_export(memory, &region->key.handle)) &&
           !sp_fabric_publish(&region->key, &region->memory);
}

static void make(sp_region_t *region, sp_buffer_t *buffer)
{
    sp_plain_t memory = {0};
    if (region->context_id && sp_buffer_use(buffer))
        return;
    if (region->name != WINDOW) {
        if (publish(region, &buffer->loan.slab.memory))
            sp_loan_pin_slab(&buffer->loan);
    } else if (!take_memory(region, &memory) && !publish(region, &memory)) {
        if (region->context_id)
            sp_plain_return(&memory);
        else
            free(sp_as_pointer(memory.start));
    }
}

static sp_region_t *obtain(sp_buffer_t *buffer, unsigned long long context_id, uint64_t name)
{
    sp_region_t *region = regions;
    while (region && (region->context_id != context_id || region->name != name))
        region = region->next;
    if (!region) {
        if (!(region = malloc(sizeof *region)))
            return NULL;
        *region = (sp_region_t){regions, .pause = SHORTEST_PAUSE, .context_id = context_id, name};
        regions = region;
    }
    if (!region->memory && sp_now() >= region->next_try) {
        make(region, buffer);
        region->next_try = sp_now() + region->pause;
        region->pause *= region->pause < LONGEST_PAUSE ? 2 : 1;
    }
    return region->memory ? region : NULL;
}

sp_region_t *sp_region_for(sp_buffer_t *buffer, sp_medium_t medium)
{
    if (medium == SP_MEDIUM_NETWORK)
        return obtain(buffer, 0, WINDOW);
    uint64_t name = buffer->loan.in_initial_slab ? buffer->loan.slab.memory.start : WINDOW;
    return obtain(buffer, buffer->context.id, name);
}

void sp_region_forget_all(void)
{
    for (sp_region_t *region = regions; region; region = region->next) {
        sp_fabric_unregister(region->key.medium, region->memory);
        region->memory = NULL;
    }
}

/* ---- Slots ---- */

static uint64_t bits_of(sp_slots_t slots)
{
    return ((UINT64_C(1) << slots.count) - 1) << slots.first;
}

/* The first `wanted` free slots that lie side by side, or else as many as do anywhere. */
static sp_slots_t find_run(const sp_region_t *window, unsigned wanted)
{
    sp_slots_t best = {0};
    sp_slots_t run = {0};
    for (unsigned slot = 0; slot < SP_WINDOW_SLOTS && best.count < wanted; slot++) {
        run = window->taken >> slot & 1 ? (sp_slots_t){slot + 1, 0}
                                        : (sp_slots_t){run.first, run.count + 1};
        best = run.count > best.count ? run : best;
    }
    return best;
}

sp_slots_t sp_window_take(sp_region_t *window, uint64_t size, unsigned held)
{
    unsigned wanted = (unsigned)sp_min((size - 1) / window->slot_size + 1, MOST_SLOTS_IN_A_PIECE);
    unsigned free_slots = (unsigned)__builtin_popcountll(~window->taken);
    unsigned allowed = 3 * free_slots > held ? (3 * free_slots - held + 3) / 4 : 0;
    sp_slots_t slots = find_run(window, (unsigned)sp_min(wanted, allowed));
    /* A connection that will soon get slots back waits for those, or its pieces would crumble. */
    if (held && 2 * slots.count < wanted)
        slots.count = 0;
    window->taken |= bits_of(slots);
    return slots;
}

void sp_window_give_back(sp_region_t *window, sp_slots_t slots)
{
    window->taken &= ~bits_of(slots);
}

streampool_status_t sp_window_fill(sp_region_t *window, sp_slots_t slots, sp_buffer_t *buffer,
                                   sp_part_t part)
{
    void *to = sp_as_pointer(window->key.start + slots.first * window->slot_size);
    return sp_buffer_read(buffer, part, to,
                          window->context_id ? &window->filled[slots.first] : NULL);
}

streampool_status_t sp_window_poll(const sp_region_t *window, sp_slots_t slots)
{
    CUevent filled = window->filled[slots.first];
    CUresult result = filled ? sp_driver_open()->event_query(filled) : CUDA_SUCCESS;
    return result == CUDA_ERROR_NOT_READY ? STREAMPOOL_ERROR_NOT_READY
                                          : sp_driver_status(result, "copying into the window");
}
