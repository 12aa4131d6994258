/* A report as one HTML page, with no script and nothing to fetch. */
#ifndef SP_CLI_REPORT_PAGE_H
#define SP_CLI_REPORT_PAGE_H

#include "cli/report/picture.h"

void page_begin(FILE *page);

/* False if memory ran out, after complaining. */
bool page_add(FILE *page, const picture_t *picture);

void page_end(FILE *page);

#endif
