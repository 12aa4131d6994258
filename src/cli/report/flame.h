/* A flame graph of a census, in SVG: callers above, and each frame as wide as its live bytes. */
#ifndef SP_CLI_REPORT_FLAME_H
#define SP_CLI_REPORT_FLAME_H

#include "cli/report/census.h"

#include <stdio.h>

/* Whether a stack's innermost frame is the user's concern: a framework's insides are not. */
bool flame_is_notable(const sp_tree_t *tree, uint32_t stack);

/* False if memory ran out, after complaining. */
bool flame_draw(FILE *page, const census_t *census, const sp_tree_t *tree, bool with_every_frame);

#endif
