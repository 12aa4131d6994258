/*
 * The calling thread's Python frames, if the process has an interpreter.
 *
 * The thread may not hold the GIL, and must not wait for it: a framework calls cudaMalloc with its
 * own lock held, which the GIL's holder may want. But a thread's frames cannot change while that
 * thread is in our code, and they keep their code objects alive. So this reads the interpreter's
 * structures directly, and writes nothing there, not even a reference count.
 */
#ifndef SP_TRACE_STACKS_PYTHON_H
#define SP_TRACE_STACKS_PYTHON_H

#include "trace/stacks/tree.h"

enum {
    SP_PYTHON_MOST_FRAMES = 256
};

typedef struct sp_python_frame {
    const char *code, *globals; /* the objects */
    int offset;                 /* in the bytecode */
    bool is_entry;              /* native code called this frame, and not the next Python frame */
} sp_python_frame_t;

/* Looks for a running interpreter. Call this before the others. */
void sp_python_find(bool wants_frames);

/* Whether that interpreter has begun to shut down, and so to free all that the program left. */
bool sp_python_is_ending(void);

/* An address in the interpreter's executable or library; or NULL if its frames cannot be read. */
const void *sp_python_address(void);

/* Gives the innermost frames first, and returns their number. */
size_t sp_python_walk(sp_python_frame_t frames[SP_PYTHON_MOST_FRAMES]);

/* A hash of what the frame says, and not of its addresses, which other code may get later. */
uint64_t sp_python_hash(sp_python_frame_t frame);

/* The frame's position in the tree, or 0. */
uint32_t sp_python_intern(sp_tree_t *tree, sp_python_frame_t frame);

#endif
