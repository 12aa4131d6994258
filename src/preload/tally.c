#include "preload/tally.h"

#include "base/log.h"
#include "base/option.h"
#include "pool/private.h"
#include "trace/launcher.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_bool noted;      /* this process has something to report */
static _Atomic pid_t noted_in; /* a forked child inherits both */
static atomic_bool freed;
static atomic_bool allocated_after_a_free;
static _Atomic uint64_t allocations_before_a_free;
static _Atomic uint64_t declined;
static const char *_Atomic last_reason;

/* Without writing a line that all threads read, once it is set. */
static void set(atomic_bool *flag)
{
    if (SP_UNLIKELY(!SP_LOAD(*flag)))
        SP_STORE(*flag, true);
}

void sp_tally_free(void)
{
    set(&freed);
}

static void note_process(void)
{
    if (SP_LIKELY(SP_LOAD(noted)) || atomic_exchange(&noted, true))
        return;
    SP_STORE(noted_in, getpid());
    sp_launcher_tell(SP_TALLY_INTERCEPTED, "");
}

void sp_tally_interception(void)
{
    if (SP_LOAD(freed))
        set(&allocated_after_a_free);
    else
        SP_ADD(allocations_before_a_free, 1);
    note_process();
}

void sp_tally_declined(const char *reason)
{
    SP_ADD(declined, 1);
    SP_STORE(last_reason, reason);
    note_process();
}

/* A cache is to blame only if no other call of the program accounts for the lack of reuse. */
static void summarise(void)
{
    if (SP_LOAD(declined))
        sp_print("%" PRIu64 " cudaMallocAsync calls were left to the driver, the last since %s",
                 SP_LOAD(declined), SP_LOAD(last_reason));
    else if (!SP_LOAD(allocated_after_a_free) && SP_LOAD(allocations_before_a_free) &&
             sp_pool_count_allocations() <= SP_LOAD(allocations_before_a_free))
        sp_print("no allocation followed a free, so the pool had nothing to reuse; if the program "
                 "has a cache of its own, that is hiding its allocations");
}

/* A process that has nothing to do with CUDA reads no option unless statistics were asked for. */
__attribute__((destructor)) static void finish(void)
{
    /* A linked program's own calls count too. */
    if (getenv(sp_option_describe(SP_OPTION_STATS)->variable) && sp_pool_count_allocations())
        note_process();
    if (SP_LOAD(noted)) {
        if (SP_LOAD(noted_in) != getpid())
            return;
        sp_launcher_tell(SP_TALLY_SUMMARISED, "");
        if (sp_option_is_on(SP_OPTION_STATS))
            summarise();
    } else if (!getenv(SP_RUN_TALLY_VARIABLE) &&
               getenv(sp_option_describe(SP_OPTION_STATS)->variable) &&
               sp_option_is_on(SP_OPTION_STATS)) {
        sp_print(SP_TALLY_NOTHING);
    }
}
