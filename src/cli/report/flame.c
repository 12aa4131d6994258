#include "cli/report/flame.h"

#include "base/size.h"
#include "cli/report/html.h"
#include "cli/support/complain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    WIDTH = 1070,
    ROW_HEIGHT = 19,
    LETTER_WIDTH = 7,
    PADDING = 4,
    MOST_BOXES = 4000 /* which bounds the page's size */
};

/* A box for each notable stack, in the tree's order: a caller comes before its callees. */
typedef struct box {
    uint32_t caller, frame, depth;
    uint64_t bytes;  /* with those of its callees */
    uint64_t filled; /* the bytes to the left of its next callee */
} box_t;

typedef struct flame {
    const sp_tree_t *tree;
    box_t *boxes;
    uint32_t count;
} flame_t;

bool flame_is_notable(const sp_tree_t *tree, uint32_t stack)
{
    sp_stack_t inner = tree->stacks[stack];
    sp_author_t author = tree->frames[inner.frame].author;
    sp_author_t caller = tree->frames[tree->stacks[inner.caller].frame].author;
    return author > SP_AUTHOR_FRAMEWORK || caller > SP_AUTHOR_FRAMEWORK ||
           (author == SP_AUTHOR_FRAMEWORK && inner.site == inner.frame);
}

/* Stacks that differ only in frames that are left out get one box. */
static bool gather(flame_t *flame, const census_t *census, bool with_every_frame)
{
    uint32_t *box_of = calloc(census->stack_count, sizeof *box_of);
    sp_index_t by_caller_and_frame = {0};
    bool gathered = box_of && (flame->boxes = calloc(census->stack_count, sizeof(box_t)));
    flame->count = 1;
    for (uint32_t stack = 0; gathered && stack < census->stack_count; stack++) {
        uint32_t frame = flame->tree->stacks[stack].frame;
        uint32_t caller = box_of[flame->tree->stacks[stack].caller];
        uint64_t key = (uint64_t)caller << 32 | frame;
        uint32_t box = stack && (with_every_frame || flame_is_notable(flame->tree, stack))
                           ? sp_index_find(&by_caller_and_frame, key)
                           : caller;
        if (box == SP_INDEX_NONE) {
            box = flame->count++;
            flame->boxes[box] = (box_t){caller, frame, .depth = flame->boxes[caller].depth + 1};
            gathered = sp_index_add(&by_caller_and_frame, key, box);
        }
        flame->boxes[box_of[stack] = box].bytes += census->stack_bytes[stack];
    }
    for (uint32_t box = flame->count - 1; gathered && box > 0; box--)
        flame->boxes[flame->boxes[box].caller].bytes += flame->boxes[box].bytes;
    sp_index_destroy(&by_caller_and_frame);
    free(box_of);
    return gathered;
}

/* Returns the bytes that a box needs in order to be drawn, and gives the depth of the deepest. */
static uint64_t choose_smallest(const flame_t *flame, uint32_t *depth)
{
    for (uint64_t smallest = flame->boxes->bytes / WIDTH + 1;; smallest += smallest / 2 + 1) {
        size_t count = 0;
        *depth = 0;
        for (const box_t *box = flame->boxes; box < flame->boxes + flame->count; box++) {
            count += box->bytes >= smallest;
            *depth = box->bytes >= smallest && box->depth > *depth ? box->depth : *depth;
        }
        if (count <= MOST_BOXES)
            return smallest;
    }
}

static void put_label(FILE *page, char *label, double x, unsigned y, double width)
{
    size_t room = (size_t)width / LETTER_WIDTH;
    if (room < strlen("a.c:1"))
        return;
    size_t length = sp_min(strlen(label), room - 1);
    while (length && (label[length] & 0xc0) == 0x80) /* inside a character */
        length--;
    label[length] = '\0';
    fprintf(page, "<text x=\"%.0f\" y=\"%u\">", x + PADDING, y + ROW_HEIGHT - 6);
    html_put_text(page, label);
    fputs("</text>", page);
}

static void put_box(FILE *page, const flame_t *flame, const box_t *box, uint64_t left)
{
    static const sp_frame_t root = {.function = "all", .file = ""};
    const sp_frame_t *frame = box->depth ? &flame->tree->frames[box->frame] : &root;
    const char *kind = frame->author <= SP_AUTHOR_FRAMEWORK ? "framework"
                       : frame->author == SP_AUTHOR_PACKAGE ? "package"
                       : frame->is_python                   ? "python"
                                                            : "native";
    double scale = WIDTH / (double)flame->boxes->bytes;
    double x = (double)left * scale;
    double width = (double)box->bytes * scale;
    unsigned y = box->depth * ROW_HEIGHT;
    fprintf(page, "<g><title>%s, %.1f%%: ", SP_SIZE(box->bytes), width * 100 / WIDTH);
    html_put_text(page, sp_frame_format(frame, false).text);
    fprintf(page, "</title><rect class=\"%s\" x=\"%.1f\" y=\"%u\" width=\"%.1f\" height=\"%d\"/>",
            kind, x, y, width, ROW_HEIGHT);
    sp_frame_text_t label = sp_frame_format(frame, true);
    size_t length = strlen(label.text);
    snprintf(label.text + length, sizeof label.text - length, " (%s)", SP_SIZE(box->bytes));
    put_label(page, label.text, x, y, width);
    fputs("</g>\n", page);
}

bool flame_draw(FILE *page, const census_t *census, const sp_tree_t *tree, bool with_every_frame)
{
    flame_t flame = {.tree = tree};
    if (!gather(&flame, census, with_every_frame)) {
        free(flame.boxes);
        return CLI_FAIL(false, "out of memory");
    }
    uint32_t depth = 0;
    uint64_t smallest = choose_smallest(&flame, &depth);
    fprintf(page,
            "<svg class=\"flame\" role=\"img\" aria-label=\"Live bytes by call stack\" "
            "viewBox=\"0 0 %d %" PRIu32 "\">\n",
            WIDTH, (depth + 1) * ROW_HEIGHT);
    for (box_t *box = flame.boxes; box < flame.boxes + flame.count; box++) {
        if (box->bytes < smallest)
            continue;
        if (box->depth) {
            box->filled = flame.boxes[box->caller].filled;
            flame.boxes[box->caller].filled += box->bytes;
        }
        put_box(page, &flame, box, box->filled);
    }
    fputs("</svg>\n", page);
    free(flame.boxes);
    return true;
}
