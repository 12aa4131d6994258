#include "support/faults.h"

#include "base/lock.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static faults_t plan; /* guarded by `lock` */
static _Atomic uint64_t calls, struck;
static const char *_Atomic last_struck = "nothing";
static atomic_size_t lost_events;
static _Thread_local uint64_t struck_here;
static _Thread_local bool is_spared;
static _Thread_local bool refused_an_id;     /* in this thread's last driver call */
static _Thread_local bool refused_a_mapping; /* since this thread last began to make a chunk */

static faults_t current_plan(void)
{
    pthread_mutex_lock(&lock);
    faults_t copy = plan;
    pthread_mutex_unlock(&lock);
    return copy;
}

static bool strikes(faults_t faults, const char *function)
{
    if (is_spared)
        return false;
    uint64_t call = SP_ADD(calls, 1);
    /* Repeated faults come at uneven distances. */
    uint64_t scattered = (call * call * UINT64_C(0x9e3779b97f4a7c15)) >> 32;
    if (faults.period ? call < faults.first || scattered % faults.period : call != faults.first)
        return false;
    struck_here++;
    SP_STORE(last_struck, function);
    SP_ADD(struck, 1);
    return true;
}

/* These two put back a word of the thread's own state, and fail only once the driver is gone. */
static bool cannot_fail(const char *function)
{
    return strcmp(function, "cuCtxPopCurrent_v2") == 0 ||
           strcmp(function, "cuThreadExchangeStreamCaptureMode") == 0;
}

/* Memory whose id was refused goes straight back. Were that refused too, it could only leak. */
static bool gives_it_back(const char *function)
{
    bool gives = refused_an_id && strncmp(function, "cuMemFree", strlen("cuMemFree")) == 0;
    refused_an_id = false;
    return gives;
}

/* Only a build with assertions notes the locks that a thread holds. */
static bool is_known_to_be_in_a_turn(void)
{
#ifdef SP_ASSERTIONS
    return sp_held_locks[SP_RANK_RECLAIM_TURN] || sp_held_locks[SP_RANK_GROW_TURN];
#else
    return false;
#endif
}

/*
 * So could a handle, addresses, and chunks that are unmapped to undo a failure or after their
 * context. That leaves the idle chunks, which go back within one of the pool's turns.
 */
static bool could_only_leak(const char *function)
{
    refused_a_mapping &= strcmp(function, "cuMemCreate") != 0;
    refused_a_mapping |= strcmp(function, "cuMemAlloc_v2") == 0; /* a full device has no witness */
    return strcmp(function, "cuMemRelease") == 0 || strcmp(function, "cuMemAddressFree") == 0 ||
           (strcmp(function, "cuMemUnmap") == 0 &&
            (refused_a_mapping || !is_known_to_be_in_a_turn()));
}

static bool is_of_driver(fault_kind_t kind)
{
    return kind == FAULT_DRIVER_ERROR || kind == FAULT_DRIVER_MEMORY;
}

static CUresult judge_driver_call(const char *function)
{
    faults_t faults = current_plan();
    if (gives_it_back(function) || could_only_leak(function) || !is_of_driver(faults.kind) ||
        cannot_fail(function) || (faults.is_ours && !faults.is_ours()) ||
        !strikes(faults, function))
        return CUDA_SUCCESS;
    refused_an_id = strcmp(function, "cuPointerGetAttribute") == 0;
    refused_a_mapping |= refused_an_id || strncmp(function, "cuMem", strlen("cuMem")) == 0;
    lost_events += strcmp(function, "cuEventDestroy_v2") == 0;
    return faults.kind == FAULT_DRIVER_MEMORY ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
}

bool faults_strike_allocation(const char *function)
{
    faults_t faults = current_plan();
    return faults.kind == FAULT_METADATA && strikes(faults, function);
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
void *__real_sp_meta_alloc(size_t size);
void *__wrap_sp_meta_alloc(size_t size);

void *__wrap_sp_meta_alloc(size_t size)
{
    return faults_strike_allocation("sp_meta_alloc") ? NULL : __real_sp_meta_alloc(size);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

void faults_plan(faults_t faults)
{
    pthread_mutex_lock(&lock);
    plan = faults;
    calls = struck = 0;
    pthread_mutex_unlock(&lock);
    sim_sabotage(is_of_driver(faults.kind) ? judge_driver_call : NULL);
}

bool faults_spare(bool spared)
{
    bool before = is_spared;
    is_spared = spared;
    return before;
}

uint64_t faults_on_this_thread(void)
{
    return struck_here;
}

uint64_t faults_on_all_threads(void)
{
    return struck;
}

const char *faults_last(void)
{
    return last_struck;
}

size_t faults_lost_events(void)
{
    return lost_events;
}
