/*
 * Calling a function on a large stack of our own. Reading a file's line numbers takes some 150 KiB
 * of stack, which a program's threads and fibers need not have.
 */
#ifndef SP_TRACE_STACKS_DETOUR_H
#define SP_TRACE_STACKS_DETOUR_H

/* One thread at a time may call this. If memory ran out, the function is not called. */
void sp_detour(void (*function)(void *), void *argument);

#endif
