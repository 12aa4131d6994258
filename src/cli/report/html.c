#include "cli/report/html.h"

#include "cli/log/csv.h"
#include "cli/support/complain.h"

#include <string.h>

void html_put_text(FILE *page, const char *text)
{
    char printable[CSV_LONGEST_LINE + 1];
    snprintf(printable, sizeof printable, "%s", text);
    for (const char *c = cli_make_printable(printable); *c; c++)
        fprintf(page, strchr("<>&\"'", *c) ? "&#%d;" : "%c", *c);
}

void html_put(FILE *page, const char *tag, const char *text)
{
    fprintf(page, "<%s>", tag);
    html_put_text(page, text);
    fprintf(page, "</%s>\n", tag);
}
