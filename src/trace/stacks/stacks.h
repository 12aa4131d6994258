/*
 * The process's call stacks, which the stacks option asks for.
 *
 * An allocation walks its native and its Python frames, and hashes them. Only a hash that is new
 * takes a lock and looks up names, so memory and lookups grow with the distinct stacks alone.
 */
#ifndef SP_TRACE_STACKS_STACKS_H
#define SP_TRACE_STACKS_STACKS_H

#include "trace/stacks/tree.h"

/* Reads the option, before the trace is turned on. */
void sp_stacks_prepare(void);

bool sp_stacks_are_on(void);

/* The calling thread's stack, as a position in the tree; or 0. */
uint32_t sp_stacks_capture(void);

/* Gives the tree, which no thread adds to until it is unlocked. Take no other lock meanwhile. */
const sp_tree_t *sp_stacks_lock(void);
void sp_stacks_unlock(void);

#endif
