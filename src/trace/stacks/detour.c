#include "trace/stacks/detour.h"

#include "base/compiler.h"

#include <stdlib.h>
#include <ucontext.h>

#define STACK_SIZE (4 * SP_MIB)

static struct {
    void *stack;
    ucontext_t there, back;
    void (*volatile function)(void *); /* NULL once it has been called */
    void *argument;
} detour;

static void arrive(void)
{
    detour.function(detour.argument);
    detour.function = NULL;
}

/* AddressSanitizer would print a warning at swapcontext(). */
void sp_detour(void (*function)(void *), void *argument)
{
    if (!detour.stack && !(detour.stack = malloc(STACK_SIZE)))
        return;
    detour.function = function;
    detour.argument = argument;
    getcontext(&detour.there);
    detour.there.uc_stack = (stack_t){.ss_sp = detour.stack, .ss_size = STACK_SIZE};
    detour.there.uc_link = &detour.back;
    makecontext(&detour.there, arrive, 0);
    getcontext(&detour.back);
    if (detour.function)
        setcontext(&detour.there);
}
