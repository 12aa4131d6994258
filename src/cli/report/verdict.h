/* Which holder a report names first, and the words for its censuses. */
#ifndef SP_CLI_REPORT_VERDICT_H
#define SP_CLI_REPORT_VERDICT_H

#include "cli/report/picture.h"

enum {
    VERDICT_FRAMES = 12,
    VERDICT_LINE = sizeof(sp_frame_text_t) + 200
};

typedef struct verdict {
    occasion_t occasions[OCCASION_COUNT]; /* those worth showing; the holder's comes first */
    size_t occasion_count;

    /* The rest is empty unless there are stacks, and a live block. It has a user's text in it. */
    char headline[VERDICT_LINE];
    const sp_frame_t *frames[VERDICT_FRAMES]; /* of the holder's stack, innermost first */
    size_t frame_count;
} verdict_t;

void verdict_reach(verdict_t *verdict, const picture_t *picture);

/* "Live at the peak (1.5 s): 2 GiB in 40 blocks" */
void verdict_title(char title[VERDICT_LINE], const picture_t *picture, occasion_t occasion);

#endif
