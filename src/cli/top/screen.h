/* The terminal, for a table that is drawn again and again in the same place. */
#ifndef SP_CLI_TOP_SCREEN_H
#define SP_CLI_TOP_SCREEN_H

#include "base/compiler.h"

/* Whether standard input and output are a terminal that can be drawn on, and is not in use. */
bool top_screen_is_there(void);

/* Between these two calls, keys are read one by one, and signals end only top_screen_pause(). */
void top_screen_open(void);
void top_screen_close(void);

typedef struct top_room {
    size_t lines, columns;
} top_room_t;

/* Begins a frame, and returns the room for it. */
top_room_t top_screen_begin_frame(void);
void top_screen_end_frame(void);

/* Returns false if the user wants to quit. Another key, or a change of size, ends the pause. */
bool top_screen_pause(int milliseconds);

#endif
