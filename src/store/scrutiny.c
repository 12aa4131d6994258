#include "store/scrutiny.h"

#include "base/option.h"
#include "driver/sanitizer.h"
#include "store/nvtx.h"

#include <pthread.h>

_Atomic sp_scrutiny_t sp_scrutiny_chosen;

/* The tool knows the driver's own allocations, so those serve where NVTX cannot. */
static void choose(void)
{
    bool passes_through = sp_option_is_on(SP_OPTION_PASSTHROUGH);
    if (!passes_through && SP_HAVE_NVTX_MEMORY && sp_sanitizer_hears_nvtx())
        sp_scrutiny_chosen = SP_SCRUTINY_REGIONS;
    else if (passes_through || sp_sanitizer_is_attached())
        sp_scrutiny_chosen = SP_SCRUTINY_PASSTHROUGH;
}

sp_scrutiny_t sp_scrutiny_choose(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose);
    return sp_scrutiny();
}
