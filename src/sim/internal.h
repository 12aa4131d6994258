/* The simulated driver's insides. One lock, taken by SIM_ENTER(), guards all of them. */
#ifndef SP_SIM_INTERNAL_H
#define SP_SIM_INTERNAL_H

#pragma GCC visibility push(default)
#include <cuda.h>

/* Exports that cuda.h declares only under other settings. */
#undef cuMemAlloc
#undef cuGetProcAddress
#undef cuCtxDestroy
#undef cuDeviceGetUuid
CUresult cuCtxDestroy(CUcontext context);
CUresult cuMemAlloc(unsigned *address, unsigned size);
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags);
CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream);
CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream);
CUresult cuCtxRecordEvent(CUcontext context, CUevent event);
CUresult cuCtxSetFlags(unsigned flags);
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device);
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device);
#pragma GCC visibility pop

#include "base/compiler.h"
#include "base/list.h"
#include "driver/async.h"
#include "sim/sim.h"

#include <pthread.h>

enum {
    SIM_DEVICES = 2
};

#define SIM_PAGE (2 * SP_MIB)

/* UCX hooks the functions that allocate and free, and can patch only the plain prologue of a
 * function that calls another. */
#ifdef __clang__
#define PATCHABLE __attribute__((optnone))
#else
#define PATCHABLE __attribute__((optimize("O0", "no-omit-frame-pointer")))
#endif

/* Declares a function under an exported name that cuda.h hides, or declares in another way. */
#define EXPORTED_AS(name) __asm__(#name) __attribute__((visibility("default")))

/* ---- call.c ---- */

bool call_lock(void);
void call_unlock(const bool *locked);

/* Takes the lock until the end of the block. */
#define SIM_LOCK() __attribute__((cleanup(call_unlock), unused)) bool locked = call_lock()

/* Counts the call. Returns true, with its result, if it must fail or be skipped. */
bool call_intercept(const char *function, CUresult *result);

/* The same for the calls that take no lock, which only a saboteur can make fail. */
CUresult call_without_lock(const char *function);

/* Begins a driver function that needs cuInit. */
#define SIM_ENTER() SIM_ENTER_AS(__func__)
#define SIM_ENTER_AS(name)                                                                         \
    SIM_LOCK();                                                                                    \
    CUresult intercepted;                                                                          \
    if (call_intercept(name, &intercepted))                                                        \
    return intercepted

#define SIM_TRY(expression)                                                                        \
    do {                                                                                           \
        CUresult tried = (expression);                                                             \
        if (tried)                                                                                 \
            return tried;                                                                          \
    } while (0)

/*
 * Runs a host function as the driver does: on a thread of its own, whose driver calls are refused.
 */
void call_back(CUhostFn function, void *argument);

/* Drops the lock until call_wake_all(). */
void call_sleep(void);
void call_wake_all(void);

/* ---- vclock.c ---- */

typedef struct stream stream_t;

/* A point in a stream: after its first `tick` operations. */
typedef struct moment {
    stream_t *stream;
    uint64_t tick;
} moment_t;

/* A vector clock: what something is ordered after, less what the host has seen finish. */
typedef struct vclock {
    moment_t *moments;
    size_t count;
} vclock_t;

CUresult vclock_add(vclock_t *clock, moment_t moment);
CUresult vclock_join(vclock_t *clock, const vclock_t *other);
void vclock_clear(vclock_t *clock);
bool vclock_covers(const vclock_t *clock, moment_t moment);
bool vclock_has_run(const vclock_t *clock);

/* The host has seen that all of it finished, so whatever is queued from now on comes after it. */
void vclock_observe(const vclock_t *clock);

/* ---- context.c ---- */

typedef struct CUctx_st {
    _Atomic unsigned long long id; /* 0 while it is destroyed */
    CUdevice device;
    bool primary;
    unsigned flags;
    CUresult fault;    /* sticky */
    unsigned retains;  /* of a primary context; of another, the attachments beyond its maker's */
    sp_list_t streams; /* that exist, or have work which the host has not seen finish */
    stream_t *legacy;
    struct CUctx_st *parent; /* of a green context: the primary one, which does all its work */
    CUstream null_stream;    /* of a green context */
    struct CUctx_st *next;
} context_t;

/* For a green context, its parent. */
CUresult context_current(context_t **context);

/* The current context if that is a green one, else NULL. */
context_t *context_current_green(void);

CUresult context_retain_primary(context_t **context, CUdevice device);

/* Starts a context that the caller has allocated. It is never freed. */
void context_start(context_t *context, CUdevice device);

/* Whether the driver is forgetting the calling thread, which has exited. */
bool context_is_forgetting_thread(void);

/* Makes a thread's exit drop its contexts and its default streams. */
void context_watch_exits(void);

/* ---- stream.c ---- */

/* A set of a graph's nodes. */
typedef struct nodes {
    CUgraphNode *items;
    size_t count;
} nodes_t;

struct stream {
    sp_list_t in_context;
    sp_list_t in_busy;
    sp_list_t queue;
    context_t *context;
    CUstream handle; /* of an explicit stream */
    unsigned long long id;
    unsigned long long context_id;
    bool blocking; /* takes turns with the legacy stream */
    bool destroyed;
    CUgraph capture; /* that its work goes into, or NULL */
    nodes_t tips;    /* in that graph: what the next node depends on */
    sp_list_t in_capture;
    context_t *green; /* that made it, or NULL */
    vclock_t clock;   /* of its latest operation */
    uint64_t queued, run, observed;
    stream_t *next_of_thread;
    stream_t *next; /* clocks point to streams, so they are never freed */
};

CUresult stream_find(CUstream handle, stream_t **stream);
CUresult stream_open(context_t *context, context_t *green, bool blocking, CUstream *handle);
void stream_drop_thread(void);

/* ---- queue.c ---- */

/* Copies from `source`, or else fills with `byte`, and then calls `callback` if there is one. */
typedef struct work {
    void *destination;
    const void *source;
    size_t size;
    unsigned char byte;
    bool to_device, from_device;
    CUgraph ends_launch;       /* is told that a launch has run */
    CUhostFn host_function;    /* through call_back(), with `destination` as its argument */
    CUstreamCallback callback; /* with the lock held, and with `destination` as its argument */
} work_t;

/* Gives the next operation its place in the stream's order. Follow with queue_submit(). */
CUresult queue_advance(stream_t *stream);
CUresult queue_submit(stream_t *stream, work_t work);

/* Both, for an operation that only marks a place. */
CUresult queue_mark(stream_t *stream);

/* Blocks until the clock has run, and observes it. */
CUresult queue_wait(const vclock_t *clock);
CUresult queue_wait_context(context_t *context);

/* Adds all the work of the context so far to the clock. */
CUresult queue_gather(const context_t *context, vclock_t *clock);

/* Lets all the work that tests hold back run. */
void queue_open_all(void);

/* ---- chunk.c ---- */

typedef struct access {
    uint64_t start, end; /* as offsets in the memory */
    moment_t moment;
    bool writes;
} access_t;

/* The accesses to some physical memory that later ones may conflict with. */
typedef struct history {
    access_t *accesses;
    size_t count;
} history_t;

typedef struct chunk {
    uint64_t size;
    CUdevice device;
    unsigned references; /* handles and mappings */
    bool shareable, imported, on_host;
    int file;      /* that has the bytes, or -1 */
    uint64_t home; /* the address that has the bytes while there is no file, or 0 */
    history_t history;
} chunk_t;

CUresult chunk_move_to_file(chunk_t *chunk);
void chunk_release(chunk_t *chunk);

/* ---- addresses.c ---- */

/* Addresses for memory, which cost nothing until they are touched; or 0. */
uint64_t addresses_take(uint64_t size, uint64_t alignment);
void addresses_give_back(uint64_t start, uint64_t size);

/* Drops the bytes, and keeps the addresses. */
void addresses_clear(uint64_t start, uint64_t size);

/* ---- machine.c ---- */

CUuuid machine_uuid(CUdevice device);

/* Counts the bytes that this process takes from a device, or gives back. */
void machine_count(CUdevice device, int64_t bytes);

/* The bytes that all the machine's processes have taken. */
uint64_t machine_used(CUdevice device);

/* ---- memory.c ---- */

typedef enum memory_kind {
    MEMORY_DEVICE,
    MEMORY_PINNED,
    MEMORY_IMPORTED,
    MEMORY_POOLED, /* from a stream-ordered pool */
    MEMORY_MAPPED  /* a chunk at one address */
} memory_kind_t;

/* Where an exported allocation's bytes are. This is what an IPC handle holds. */
typedef struct origin {
    char magic[8];
    int pid, file;
    uint64_t inode; /* of the file, whose number may have been reused */
    uint64_t id, size;
} origin_t;

typedef struct allocation {
    sp_list_t link;
    uint64_t start, size, id;
    memory_kind_t kind;
    unsigned flags; /* of pinned memory */
    unsigned opens; /* of imported memory */
    bool sync_memops;
    struct page *page; /* that a small device allocation shares with others */
    sp_list_t in_page;
    uint64_t page_offset;
    origin_t origin;
    context_t *context; /* NULL for a mapping, and for pooled memory */
    CUdevice device;
    CUmemoryPool pool;
    history_t history;                /* but a mapping's is its chunk's */
    chunk_t *chunk;                   /* of a mapping */
    bool reachable_from[SIM_DEVICES]; /* of a mapping */
} allocation_t;

CUresult memory_allocate(uint64_t size, memory_kind_t kind, allocation_t **allocation);
CUresult memory_free(uint64_t address, memory_kind_t kind);
allocation_t *memory_find(uint64_t address);
allocation_t *memory_find_any(uint64_t start, uint64_t size);
allocation_t *memory_find_import(const origin_t *origin);
void memory_drop_context(const context_t *context);

/* Makes pooled memory, which takes no room itself; takes it out of sight; and ends it. */
CUresult memory_add_pooled(CUdeviceptr *address, uint64_t size, CUmemoryPool pool, CUdevice device);
void memory_hide(allocation_t *allocation);
void memory_discard(allocation_t *allocation);

/* Count whole pages against a device's capacity. */
bool memory_take_room(CUdevice device, uint64_t size);
void memory_give_room_back(CUdevice device, uint64_t size);

/* Enter a mapping among the allocations, and take it out. */
CUresult memory_add_mapping(uint64_t start, chunk_t *chunk);
void memory_remove_mapping(allocation_t *mapping);

/* ---- ipc.c ---- */

/* Puts a new memory file behind the bytes at `start`, if that is not 0. Returns the file, or -1. */
int ipc_move_to_file(uint64_t start, uint64_t size);

/* ---- mempool.c ---- */

CUresult mempool_free(allocation_t *allocation, CUstream handle);

/* After a synchronise that gave `result`, which it returns: lowers each pool to its threshold. */
CUresult mempool_after_wait(CUresult result);

/* ---- checker.c ---- */

/* Counts and prints a misuse that the driver would not report. It needs no lock. */
void checker_object(const char *misuse);

/* Checks and records an access by the stream's latest operation. */
CUresult checker_access(stream_t *stream, uint64_t start, uint64_t size, bool writes);

/* Reports work on the mapping's chunk that the host has not seen finish. */
void checker_unmap(const allocation_t *mapping);

/* ---- transfer.c ---- */

CUresult transfer(CUstream handle, work_t work);

/* ---- capture.c ---- */

/* Ruins the captures that forbid a call on a whole context or, with NULL, an unsafe call. */
CUresult capture_check(const context_t *whole_context);

/* The same for a call that this stream's capture cannot hold. */
CUresult capture_refuse(const stream_t *stream);

CUresult capture_add(stream_t *stream, work_t work);

/* Ends the capture that a stream began, or takes a stream out of the one that it joined. */
void capture_abandon(stream_t *stream);

/* Makes the stream's next node follow these nodes of the capture with this id. */
CUresult capture_join(stream_t *stream, cuuint64_t id, const nodes_t *nodes);

/* Ruins the capture with this id, if that is still running. */
void capture_ruin(cuuint64_t id);

/* ---- graph.c ---- */

struct CUgraphNode_st {
    work_t work;
    nodes_t parents;
    size_t index; /* in its graph, where parents come first */
};

/* An executable graph is the graph itself. */
struct CUgraph_st {
    unsigned references; /* the graph's own, its executables' and its launches' */
    nodes_t nodes;
    struct attachment *objects;
    vclock_t launches; /* that have run, if there are objects */

    /* While it is being captured. */
    sp_list_t link;
    cuuint64_t id;
    stream_t *origin;
    sp_list_t streams;
    pthread_t thread;
    CUstreamCaptureMode mode;
    bool ruined;
};

/* Adds a node to a set, unless the set has it. */
CUresult nodes_add(nodes_t *nodes, CUgraphNode node);
CUresult nodes_add_all(nodes_t *nodes, const nodes_t *others);
void nodes_clear(nodes_t *nodes);

void graph_release(CUgraph graph);
void graph_end_launch(CUgraph graph, const vclock_t *launch);

/* ---- event.c ---- */

void event_drop_context(const context_t *context);

#endif
