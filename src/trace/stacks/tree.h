/*
 * Call stacks, as a tree. A *frame* is a place in the code. A *stack* is a frame together with the
 * stack that called it, so stacks share their outer parts. Both go by their positions in the tree's
 * arrays, and a caller comes before its callees. Stack 0 is the empty one, and its frame is frame
 * 0.
 *
 * A stack's *site* is the frame that a report blames for the allocation: the innermost of the
 * frames whose code is nearest to the user.
 */
#ifndef SP_TRACE_STACKS_TREE_H
#define SP_TRACE_STACKS_TREE_H

#include "base/index.h"

enum {
    SP_STACK_MOST_FRAMES = 1024,
    SP_FRAME_LONGEST_TEXT = 480 /* of a function's name, and of a file's, with the final zero */
};

/* Whose code a frame is, from the farthest from the user to the nearest. Traces store these. */
typedef enum sp_author {
    SP_AUTHOR_RUNTIME,   /* the system, CUDA, allocators, and the native code of frameworks */
    SP_AUTHOR_FRAMEWORK, /* the Python code of frameworks, and Python's own library */
    SP_AUTHOR_UNKNOWN,   /* any other native code that has no line numbers */
    SP_AUTHOR_PACKAGE,   /* any other installed Python package */
    SP_AUTHOR_USER,
    SP_AUTHOR_COUNT
} sp_author_t;

typedef struct sp_frame {
    const char *function;
    const char *file; /* the source; or, with no line, the executable or the library */
    uint32_t line;    /* or 0 */
    sp_author_t author;
    bool is_python;
} sp_frame_t;

typedef struct sp_stack {
    uint32_t caller; /* a stack */
    uint32_t frame, site;
    uint32_t depth;
} sp_stack_t;

typedef struct sp_tree {
    sp_frame_t *frames; /* the tree owns their text */
    sp_stack_t *stacks;
    uint32_t frame_count, stack_count;
    sp_index_t frame_index, stack_index; /* of what the two interning functions have added */
} sp_tree_t;

/* False if memory ran out. The tree must be destroyed either way. */
SP_PRIVATE_API bool sp_tree_init(sp_tree_t *tree);
SP_PRIVATE_API void sp_tree_destroy(sp_tree_t *tree);

/* Each returns the new position, or 0 if memory ran out or the stack would be too deep. */
SP_PRIVATE_API uint32_t sp_tree_add_frame(sp_tree_t *tree, sp_frame_t frame);
SP_PRIVATE_API uint32_t sp_tree_add_stack(sp_tree_t *tree, uint32_t caller, uint32_t frame);

/* The same, but these add nothing that they have added before. */
uint32_t sp_tree_intern_frame(sp_tree_t *tree, sp_frame_t frame);
uint32_t sp_tree_intern_stack(sp_tree_t *tree, uint32_t caller, uint32_t frame);

typedef struct sp_frame_text {
    char text[2 * SP_FRAME_LONGEST_TEXT + 16];
} sp_frame_text_t;

/* "/src/job.py:12 in train". A brief one has no folders, and cuts a long name short. */
SP_PRIVATE_API sp_frame_text_t sp_frame_format(const sp_frame_t *frame, bool brief);

#endif
