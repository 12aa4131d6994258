#include "trace/trace.h"

#include "base/background.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/meta.h"
#include "base/option.h"
#include "base/spinlock.h"
#include "base/threads.h"
#include "trace/stacks/python.h"
#include "trace/stacks/stacks.h"
#include "trace/writer.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    RING_ROWS = 32768,
    ROWS_AT_A_TIME = 1024, /* that the writer takes before it frees their places */
    ROWS_AHEAD = 16,       /* that the writer fetches from other threads' caches early */
    STEPS_AT_EXIT = 1024,  /* of sp_back_off(): about a twentieth of a second */
    TOTALS_SHARES = 16,
    FLUSH_MILLISECONDS = 100
};

/* A place in the ring. Each has its own cache line, since different threads fill neighbours. */
typedef struct place {
    SP_CACHE_ALIGNED _Atomic uint64_t
        filled; /* the row's position in the log, plus 1; publishes the line */
    sp_line_t line;
} place_t;

_Static_assert(sizeof(place_t) == SP_CACHE_LINE, "a place takes no second line");

atomic_bool sp_trace_wanted = true;
static atomic_bool is_on;           /* publishes the ring */
static atomic_bool exit_was_called; /* the program's exit handlers and destructors are running */
static atomic_bool exiting;         /* and now the library's own has run */
static atomic_bool is_forgone;

static pthread_mutex_t flush_lock = PTHREAD_MUTEX_INITIALIZER; /* guards the writer */

static struct {
    place_t *places;
    SP_CACHE_ALIGNED _Atomic uint64_t claimed; /* rows, by the threads that log */
    SP_CACHE_ALIGNED _Atomic uint64_t taken;   /* rows, by the writer; releases their places */
} ring;

/* Since the last flush. Threads spread over the shares, so that they seldom meet. */
static struct share {
    SP_CACHE_ALIGNED struct {
        _Atomic uint64_t count, nanoseconds, bytes;
    } totals[SP_OP_COUNT];
} shares[TOTALS_SHARES];

static _Thread_local uint32_t thread_id;
/* This thread may hold the lock or a place, for which an exit() in a signal handler cannot wait. */
static _Thread_local volatile sig_atomic_t inside;

/* ---- Flushing ---- */

static void stop(void)
{
    SP_STORE(is_on, false);
    SP_STORE(sp_trace_wanted, false);
}

/*
 * Files are full of cancellation points. A write can also raise a signal whose handler calls
 * exit(), and exit handlers take the pool's locks, so the writer's lock has no rank.
 */
static void with_writer(void (*action)(void *), void *data)
{
    int state = 0;
    if (inside)
        return;
    inside = true;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    pthread_mutex_lock(&flush_lock);
    action(data);
    pthread_mutex_unlock(&flush_lock);
    pthread_setcancelstate(state, NULL);
    inside = false;
}

static uint64_t take(_Atomic uint64_t *count)
{
    return SP_LOAD(*count) ? atomic_exchange(count, 0) : 0;
}

static void take_totals(sp_total_t totals[SP_OP_COUNT])
{
    for (struct share *share = shares; share < shares + TOTALS_SHARES; share++) {
        for (sp_operation_t operation = 0; operation < SP_OP_COUNT; operation++) {
            totals[operation].count += take(&share->totals[operation].count);
            totals[operation].nanoseconds += take(&share->totals[operation].nanoseconds);
            totals[operation].bytes += take(&share->totals[operation].bytes);
        }
    }
}

/* The exit has no later flush, so the exit gives a preempted thread a moment to fill its place. */
static bool is_filled(const place_t *place, uint64_t position)
{
    for (uint64_t step = 0; SP_ACQUIRE(place->filled) != position + 1; step++) {
        if (!exiting || step == STEPS_AT_EXIT)
            return false;
        sp_back_off(step);
    }
    return true;
}

/* Stops at a place that is claimed but not yet filled. Other threads may go on logging for ever. */
static bool write_rows(void)
{
    uint64_t position = SP_LOAD(ring.taken);
    bool written = true;
    for (uint64_t end = SP_LOAD(ring.claimed); written && position < end;) {
        const place_t *place = &ring.places[position % RING_ROWS];
        if (!is_filled(place, position))
            break;
        __builtin_prefetch(&ring.places[(position + ROWS_AHEAD) % RING_ROWS]);
        written = sp_writer_add(&place->line);
        if (++position % ROWS_AT_A_TIME == 0)
            SP_RELEASE(ring.taken, position);
    }
    SP_RELEASE(ring.taken, position);
    return written;
}

static void write_out(void *unused)
{
    (void)unused;
    sp_total_t totals[SP_OP_COUNT] = {0};
    take_totals(totals);
    if (SP_LOAD(is_on) && !(write_rows() && sp_writer_flush(totals, exiting)))
        stop();
}

static void flush(void)
{
    with_writer(write_out, NULL);
}

/* Other destructors and threads may still follow, so from here on each row is written at once. */
__attribute__((destructor)) static void flush_at_exit(void)
{
    exiting = true;
    if (SP_ACQUIRE(is_on))
        flush();
}

/* After pthread_exit() in main(), the process lasts as long as any thread, so this one leaves. */
static void *flush_often(void *unused)
{
    while (poll(NULL, 0, FLUSH_MILLISECONDS), SP_LOAD(is_on) && !exiting) {
        if (sp_main_thread_has_ended())
            flush_at_exit();
        else
            flush();
    }
    return unused;
}

/* ---- Starting ---- */

static void note_exit(void)
{
    SP_STORE(exit_was_called, true);
}

static bool turn_on(void)
{
    if (!sp_writer_prepare())
        return false;
    sp_stacks_prepare();
    atexit(note_exit);
    ring.places = sp_meta_alloc(RING_ROWS * sizeof *ring.places);
    SP_RELEASE(is_on, ring.places != NULL);
    pthread_t thread;
    if (ring.places && sp_background_start(&thread, "streampool-log", flush_often, NULL))
        return pthread_detach(thread) == 0;
    sp_log(SP_LOG_WARN, "trace: no memory or no thread for it, so there will be none");
    return false;
}

static void read_option(void *unused)
{
    (void)unused;
    if (SP_LOAD(sp_trace_wanted) && !SP_LOAD(is_on) && !turn_on())
        stop();
}

int64_t sp_trace_start(void)
{
    if (sp_trace_may_be_on() && !SP_ACQUIRE(is_on))
        with_writer(read_option, NULL);
    return sp_trace_clock();
}

int64_t sp_trace_clock(void)
{
    return SP_ACQUIRE(is_on) ? sp_now() : 0;
}

void sp_trace_forgo(void)
{
    SP_STORE(is_forgone, true);
    stop();
}

/* ---- Recording ---- */

static uint32_t this_thread(void)
{
    if (SP_UNLIKELY(!thread_id))
        thread_id = (uint32_t)syscall(SYS_gettid);
    return thread_id;
}

static bool has_room(uint64_t position)
{
    return position - SP_ACQUIRE(ring.taken) < RING_ROWS;
}

/* A thread that finds the ring full becomes the writer, unless another thread already is. */
static bool await_room(uint64_t position)
{
    int state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    for (uint64_t step = 0; !has_room(position) && SP_LOAD(is_on); step++) {
        if (pthread_mutex_trylock(&flush_lock) == 0) {
            write_out(NULL);
            pthread_mutex_unlock(&flush_lock);
        }
        sp_back_off(step);
    }
    pthread_setcancelstate(state, NULL);
    return SP_LOAD(is_on);
}

static void add_row(sp_action_t action, uint64_t address, uint64_t size, const void *stream)
{
    if (!SP_ACQUIRE(is_on) || inside)
        return;
    inside = true;
    bool allocates = action == SP_ACTION_ALLOCATE || action == SP_ACTION_FAILURE;
    uint32_t stack = allocates && sp_stacks_are_on() ? sp_stacks_capture() : 0;
    int64_t time = sp_now();
    uint64_t position = SP_ADD(ring.claimed, 1);
    if (SP_LIKELY(has_room(position)) || await_room(position)) {
        place_t *place = &ring.places[position % RING_ROWS];
        place->line.time = time;
        place->line.stack = stack;
        sp_line_draft(&place->line, this_thread(), action, address, size, (uintptr_t)stream);
        SP_RELEASE(place->filled, position + 1);
    }
    inside = false;
    if (exiting)
        flush();
}

/* What the exit or an interpreter's end frees was still the program's when the program ended. */
void sp_trace_row(sp_action_t action, uint64_t address, uint64_t size, const void *stream)
{
    if (action == SP_ACTION_FREE && SP_ACQUIRE(is_on) &&
        (SP_LOAD(exit_was_called) || sp_python_is_ending()))
        add_row(SP_ACTION_TEARDOWN, 0, 0, NULL);
    add_row(action, address, size, stream);
}

void sp_trace_pages(sp_action_t action, uint64_t address, uint64_t size, bool overflow)
{
    add_row(action, address, size, NULL);
    if (overflow)
        add_row(action == SP_ACTION_MAP ? SP_ACTION_OVERFLOW : SP_ACTION_OVERFLOW_END, address,
                size, NULL);
}

void sp_trace_add(sp_operation_t operation, uint64_t count, int64_t nanoseconds, uint64_t bytes)
{
    struct share *share = &shares[this_thread() % TOTALS_SHARES];
    SP_ADD(share->totals[operation].count, count);
    SP_ADD(share->totals[operation].nanoseconds, (uint64_t)nanoseconds);
    SP_ADD(share->totals[operation].bytes, bytes);
    if (exiting && SP_ACQUIRE(is_on))
        flush();
}

void sp_trace_finish(sp_operation_t operation, int64_t start, uint64_t bytes)
{
    if (start)
        sp_trace_add(operation, 1, sp_now() - start, bytes);
}

void sp_trace_allocation(int64_t start, const void *block, uint64_t size, const void *stream)
{
    sp_trace_finish(SP_OP_ALLOCATE, start, block ? size : 0);
    sp_trace_row(block ? SP_ACTION_ALLOCATE : SP_ACTION_FAILURE, (uintptr_t)block, size, stream);
}

/* ---- Who holds the memory ---- */

typedef struct inquiry {
    sp_scales_t scales;
    sp_holders_text_t answer;
} inquiry_t;

/* The writer knows only of the rows that it has written. */
static void inquire(void *data)
{
    inquiry_t *inquiry = data;
    write_out(NULL);
    inquiry->answer = sp_holders_describe(inquiry->scales);
}

sp_holders_text_t sp_trace_name_holders(sp_scales_t scales)
{
    inquiry_t inquiry = {.scales = scales};
    if (SP_ACQUIRE(is_on) && sp_stacks_are_on())
        with_writer(inquire, &inquiry);
    else if (!SP_LOAD(is_forgone) && !sp_option_is_on(SP_OPTION_STACKS))
        return (sp_holders_text_t){
            ". To see who holds the memory, start the program with STREAMPOOL_STACKS=on"};
    return inquiry.answer;
}

static void forget(void)
{
    flush_lock = SP_FRESH_MUTEX;
    is_on = false;
    sp_trace_wanted = true;
    ring.claimed = ring.taken = thread_id = 0;
    take_totals((sp_total_t[SP_OP_COUNT]){0});
}
SP_IN_FORKED_CHILD(forget)
