/* The calling thread's native frames, from the library that trace/native/module.h describes. */
#ifndef SP_TRACE_STACKS_NATIVE_H
#define SP_TRACE_STACKS_NATIVE_H

#include "trace/stacks/tree.h"

enum {
    SP_NATIVE_MOST_FRAMES = 256,
    SP_NATIVE_MOST_INLINED = 32
};

/* What a return address stands for. The pool's own code and the interpreter's have no frames. */
typedef struct sp_call {
    bool runs_python; /* the address is in the interpreter's loop */
    uint32_t frame_count;
    uint32_t frames[SP_NATIVE_MOST_INLINED]; /* positions in the tree, innermost first */
} sp_call_t;

/* Opens the library. If that fails, this warns, and every walk is empty. */
void sp_native_open(void);

/* Gives the innermost address first, and returns their number. */
size_t sp_native_walk(void *addresses[SP_NATIVE_MOST_FRAMES]);

/* Adds the address's frames to the tree. This reads files, and one thread at a time may call it. */
sp_call_t sp_native_describe(sp_tree_t *tree, const void *address);

#endif
