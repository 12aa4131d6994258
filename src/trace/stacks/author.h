/* Telling the user's code from that of frameworks, by where the code lies and what it is called. */
#ifndef SP_TRACE_STACKS_AUTHOR_H
#define SP_TRACE_STACKS_AUTHOR_H

#include "trace/stacks/tree.h"

sp_author_t sp_author_of_python(const char *file);

/* `object` is the executable or the library that has the frame. */
sp_author_t sp_author_of_native(const sp_frame_t *frame, const char *object);

#endif
