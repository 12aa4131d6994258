#include "trace/stacks/stacks.h"

#include "base/fork.h"
#include "base/option.h"
#include "trace/stacks/detour.h"
#include "trace/stacks/hash.h"
#include "trace/stacks/native.h"
#include "trace/stacks/python.h"

#include <stdlib.h>

enum {
    RECENT_PLACES = 1 << 16,
    STACK_BITS = 24 /* of a recent entry; the rest are the high bits of the stack's hash */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct stacks {
    /* Stacks by the low bits of their hashes, for finding them with no lock. NULL while off. */
    _Atomic uint64_t *recent;

    /* The lock guards these. */
    sp_tree_t tree;
    sp_index_t by_hash;
    sp_index_t python_frames; /* by their hashes */
    sp_index_t by_address;    /* positions in `calls` */
    sp_call_t *calls;
} stacks;

void sp_stacks_prepare(void)
{
    bool wanted = sp_option_is_on(SP_OPTION_STACKS);
    sp_python_find(wanted);
    if (wanted && sp_tree_init(&stacks.tree)) {
        sp_native_open();
        stacks.recent = calloc(RECENT_PLACES, sizeof *stacks.recent);
    }
}

bool sp_stacks_are_on(void)
{
    return stacks.recent != NULL;
}

const sp_tree_t *sp_stacks_lock(void)
{
    pthread_mutex_lock(&lock);
    return &stacks.tree;
}

void sp_stacks_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

/* ---- A new stack ---- */

typedef struct walk {
    void *addresses[SP_NATIVE_MOST_FRAMES];
    size_t address_count;
    sp_python_frame_t python[SP_PYTHON_MOST_FRAMES];
    size_t python_count;
    uint32_t stack; /* its position in the tree, once that is known */
} walk_t;

/* Positions in the tree, innermost first. */
typedef struct chain {
    uint32_t frames[SP_STACK_MOST_FRAMES];
    size_t count;
} chain_t;

static void extend(chain_t *chain, uint32_t frame)
{
    if (frame && chain->count < SP_STACK_MOST_FRAMES)
        chain->frames[chain->count++] = frame;
}

static sp_call_t call_at(const void *address)
{
    uint32_t found = sp_index_find(&stacks.by_address, (uintptr_t)address);
    if (found != SP_INDEX_NONE)
        return stacks.calls[found];
    sp_call_t call = sp_native_describe(&stacks.tree, address);
    uint32_t next = (uint32_t)stacks.by_address.count;
    if (SP_ARRAY_MAKE_ROOM(stacks.calls, next) &&
        sp_index_add(&stacks.by_address, (uintptr_t)address, next))
        stacks.calls[next] = call;
    return call;
}

static uint32_t python_frame(sp_python_frame_t frame)
{
    uint64_t hash = sp_python_hash(frame);
    uint32_t found = sp_index_find(&stacks.python_frames, hash);
    if (found == SP_INDEX_NONE && (found = sp_python_intern(&stacks.tree, frame)))
        sp_index_add(&stacks.python_frames, hash, found);
    return found;
}

/* Each native call of the interpreter's loop stands for Python frames, up to an entry frame. */
static void intern(void *data)
{
    walk_t *walk = data;
    /* These come first, since native names are slow, and the interpreter may end meanwhile. */
    uint32_t python[SP_PYTHON_MOST_FRAMES];
    size_t python_count = 0;
    for (; python_count < walk->python_count && !sp_python_is_ending(); python_count++)
        python[python_count] = python_frame(walk->python[python_count]);

    chain_t chain = {.count = 0};
    size_t next = 0;
    for (size_t i = 1; i < walk->address_count; i++) { /* the first is the unwinder's own */
        sp_call_t call = call_at(walk->addresses[i]);
        for (size_t inlined = 0; inlined < call.frame_count; inlined++)
            extend(&chain, call.frames[inlined]);
        for (bool more = call.runs_python; more && next < python_count; next++) {
            extend(&chain, python[next]);
            more = !walk->python[next].is_entry;
        }
    }
    while (next < python_count)
        extend(&chain, python[next++]);

    while (chain.count)
        walk->stack = sp_tree_intern_stack(&stacks.tree, walk->stack, chain.frames[--chain.count]);
}

static SP_NOINLINE uint32_t find_or_add(walk_t *walk, uint64_t hash)
{
    sp_stacks_lock();
    uint32_t stack = sp_index_find(&stacks.by_hash, hash);
    if (stack == SP_INDEX_NONE) {
        walk->stack = 0;
        sp_detour(intern, walk);
        sp_index_add(&stacks.by_hash, hash, stack = walk->stack);
    }
    sp_stacks_unlock();
    return stack;
}

/* ---- Capturing ---- */

static uint32_t find(walk_t *walk)
{
    uint64_t hash = sp_hash_bytes(0, walk->addresses, walk->address_count * sizeof(void *));
    for (size_t i = 0; i < walk->python_count; i++)
        hash = sp_hash_words(hash, sp_python_hash(walk->python[i]));
    _Atomic uint64_t *place = &stacks.recent[hash % RECENT_PLACES];
    uint64_t mark = hash >> STACK_BITS << STACK_BITS;
    uint64_t recent = SP_ACQUIRE(*place) ^ mark;
    if (SP_LIKELY(recent >> STACK_BITS == 0))
        return (uint32_t)recent;
    uint32_t stack = find_or_add(walk, hash);
    if (stack >> STACK_BITS == 0)
        SP_RELEASE(*place, mark | stack);
    return stack;
}

/* The unwinder and the lookup of names both read files, where a thread could be cancelled. */
uint32_t sp_stacks_capture(void)
{
    walk_t walk;
    int state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    walk.address_count = sp_native_walk(walk.addresses);
    walk.python_count = sp_python_walk(walk.python);
    uint32_t stack = find(&walk);
    pthread_setcancelstate(state, NULL);
    return stack;
}

static void forget(void)
{
    lock = SP_FRESH_MUTEX;
    stacks = (struct stacks){0};
}
SP_IN_FORKED_CHILD(forget)
