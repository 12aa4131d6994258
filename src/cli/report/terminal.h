/* A report as plain text. */
#ifndef SP_CLI_REPORT_TERMINAL_H
#define SP_CLI_REPORT_TERMINAL_H

#include "cli/report/picture.h"

void terminal_print(FILE *out, const picture_t *picture);

/* Only the holder that the report names first, and its census. */
void terminal_print_briefly(FILE *out, const picture_t *picture);

#endif
