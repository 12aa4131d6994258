/* The program's graph captures, which close the pool's gate while they run. */
#ifndef SP_PRELOAD_CAPTURES_H
#define SP_PRELOAD_CAPTURES_H

#include "preload/hooks.h"

/* Captures end with their context. */
void sp_captures_forget(unsigned long long context);

#endif
