/* A report's words and tables, for a terminal and for the page alike. */
#ifndef SP_CLI_REPORT_TABLES_H
#define SP_CLI_REPORT_TABLES_H

#include "cli/report/picture.h"

enum {
    TABLE_COLUMNS = 7,
    TABLE_ROWS = 1 + PICTURE_LANES,
    TABLE_CELL = 32,
    SUMMARY_LINES = 8,
    SUMMARY_LINE = 256
};

/* The first row is the heading. Only the names are a user's text. */
typedef struct table {
    size_t rows, columns;
    char cells[TABLE_ROWS][TABLE_COLUMNS][TABLE_CELL];
    bool has_names; /* as one more column */
    sp_frame_text_t names[TABLE_ROWS];
} table_t;

typedef struct summary {
    size_t count;
    char lines[SUMMARY_LINES][SUMMARY_LINE];
} summary_t;

void summary_write(summary_t *summary, const picture_t *picture);
void table_of_operations(table_t *table, const picture_t *picture);
void table_of_threads(table_t *table, const picture_t *picture);

/* It has no rows if nothing was live. */
void table_of_holders(table_t *table, const picture_t *picture, occasion_t occasion);

#endif
