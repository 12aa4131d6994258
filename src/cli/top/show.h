/* Printing a sample. */
#ifndef SP_CLI_TOP_SHOW_H
#define SP_CLI_TOP_SHOW_H

#include "cli/top/sample.h"

/* A line for each pool, and under it for its busiest arenas, as far as so many lines allow. */
void top_show_table(const top_sample_t *sample, size_t most_lines);

void top_show_json(const top_sample_t *sample);

#endif
