/* Printing a sample. */
#ifndef SP_CLI_TOP_SHOW_H
#define SP_CLI_TOP_SHOW_H

#include "cli/top/sample.h"
#include "cli/top/screen.h"

/* A line for each pool, and under it for its busiest arenas, as far as the room allows. */
void top_show_table(const top_sample_t *sample, top_room_t room);

void top_show_json(const top_sample_t *sample);

#endif
