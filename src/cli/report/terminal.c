#include "cli/report/terminal.h"

#include "cli/report/tables.h"
#include "cli/report/verdict.h"
#include "cli/support/complain.h"

#include <string.h>

/* Every string that a user could have chosen goes through here. */
static void print_line(FILE *out, const char *indent, const char *text)
{
    char printable[CSV_LONGEST_LINE + 1];
    snprintf(printable, sizeof printable, "%s", text);
    fprintf(out, "%s%s\n", indent, cli_make_printable(printable));
}

static void print_table(FILE *out, const table_t *table)
{
    int widths[TABLE_COLUMNS] = {0};
    for (size_t row = 0; row < table->rows; row++)
        for (size_t column = 0; column < table->columns; column++)
            widths[column] =
                (int)sp_max((uint64_t)widths[column], strlen(table->cells[row][column]));
    for (size_t row = 0; row < table->rows; row++) {
        for (size_t column = 0; column < table->columns; column++)
            fprintf(out,
                    column             ? "  %*s"
                    : table->has_names ? "%*s"
                                       : "%-*s",
                    widths[column], table->cells[row][column]);
        print_line(out, table->has_names ? "  " : "",
                   table->has_names ? table->names[row].text : "");
    }
}

static void print_headline(FILE *out, const verdict_t *verdict)
{
    if (!*verdict->headline)
        return;
    print_line(out, "", verdict->headline);
    for (size_t i = 0; i < verdict->frame_count; i++)
        print_line(out, "    ", sp_frame_format(verdict->frames[i], false).text);
}

static void print_census(FILE *out, const picture_t *picture, occasion_t occasion)
{
    char title[VERDICT_LINE];
    table_t table;
    verdict_title(title, picture, occasion);
    print_line(out, "\n", title);
    table_of_holders(&table, picture, occasion);
    print_table(out, &table);
}

void terminal_print(FILE *out, const picture_t *picture)
{
    verdict_t verdict;
    summary_t summary;
    table_t table;
    verdict_reach(&verdict, picture);
    print_headline(out, &verdict);
    print_line(out, *verdict.headline ? "\n" : "", picture->path);
    if (*picture->command)
        print_line(out, "", picture->command);
    summary_write(&summary, picture);
    for (size_t i = 0; i < summary.count; i++)
        print_line(out, "", summary.lines[i]);
    for (size_t i = 0; i < verdict.occasion_count; i++)
        print_census(out, picture, verdict.occasions[i]);
    table_of_operations(&table, picture);
    fputc('\n', out);
    print_table(out, &table);
    table_of_threads(&table, picture);
    fputc('\n', out);
    print_table(out, &table);
}

void terminal_print_briefly(FILE *out, const picture_t *picture)
{
    verdict_t verdict;
    verdict_reach(&verdict, picture);
    print_headline(out, &verdict);
    if (verdict.occasion_count)
        print_census(out, picture, *verdict.occasions);
}
