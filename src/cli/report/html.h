/* Text in a page. Every string that a user could have chosen goes through here. */
#ifndef SP_CLI_REPORT_HTML_H
#define SP_CLI_REPORT_HTML_H

#include <stdio.h>

void html_put_text(FILE *page, const char *text);

/* The same between an opening and a closing tag, on a line of its own. */
void html_put(FILE *page, const char *tag, const char *text);

#endif
