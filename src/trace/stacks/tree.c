#include "trace/stacks/tree.h"

#include "trace/stacks/hash.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LONGEST_BRIEF_NAME = 48
};

bool sp_tree_init(sp_tree_t *tree)
{
    *tree = (sp_tree_t){0};
    sp_tree_add_frame(tree, (sp_frame_t){.function = "(no stack)", .file = ""});
    if (!tree->frame_count || !SP_ARRAY_MAKE_ROOM(tree->stacks, 0))
        return false;
    tree->stacks[tree->stack_count++] = (sp_stack_t){0};
    return true;
}

void sp_tree_destroy(sp_tree_t *tree)
{
    for (uint32_t i = 0; i < tree->frame_count; i++) {
        free((char *)tree->frames[i].function);
        free((char *)tree->frames[i].file);
    }
    free(tree->frames);
    free(tree->stacks);
    sp_index_destroy(&tree->frame_index);
    sp_index_destroy(&tree->stack_index);
}

uint32_t sp_tree_add_frame(sp_tree_t *tree, sp_frame_t frame)
{
    /* The start of a name says most, and the end of a path. */
    char *function = strndup(frame.function, SP_FRAME_LONGEST_TEXT - 1);
    char *file = strdup(frame.file + sp_less(strlen(frame.file), SP_FRAME_LONGEST_TEXT - 1));
    if (!function || !file || !SP_ARRAY_MAKE_ROOM(tree->frames, tree->frame_count)) {
        free(function);
        free(file);
        return 0;
    }
    frame.function = function;
    frame.file = file;
    tree->frames[tree->frame_count] = frame;
    return tree->frame_count++;
}

uint32_t sp_tree_add_stack(sp_tree_t *tree, uint32_t caller, uint32_t frame)
{
    sp_stack_t outer = tree->stacks[caller];
    if (outer.depth == SP_STACK_MOST_FRAMES || !SP_ARRAY_MAKE_ROOM(tree->stacks, tree->stack_count))
        return 0;
    bool is_site = tree->frames[frame].author >= tree->frames[outer.site].author;
    tree->stacks[tree->stack_count] =
        (sp_stack_t){caller, frame, is_site ? frame : outer.site, outer.depth + 1};
    return tree->stack_count++;
}

uint32_t sp_tree_intern_frame(sp_tree_t *tree, sp_frame_t frame)
{
    uint64_t key = sp_hash_bytes(frame.line, frame.file, strlen(frame.file));
    key = sp_hash_bytes(key, frame.function, strlen(frame.function));
    uint32_t found = sp_index_find(&tree->frame_index, key);
    if (found == SP_INDEX_NONE && (found = sp_tree_add_frame(tree, frame)))
        sp_index_add(&tree->frame_index, key, found);
    return found;
}

uint32_t sp_tree_intern_stack(sp_tree_t *tree, uint32_t caller, uint32_t frame)
{
    uint64_t key = (uint64_t)caller << 32 | frame;
    uint32_t found = sp_index_find(&tree->stack_index, key);
    if (found == SP_INDEX_NONE && (found = sp_tree_add_stack(tree, caller, frame)))
        sp_index_add(&tree->stack_index, key, found);
    return found;
}

sp_frame_text_t sp_frame_format(const sp_frame_t *frame, bool brief)
{
    sp_frame_text_t out;
    int most = brief ? LONGEST_BRIEF_NAME : SP_FRAME_LONGEST_TEXT;
    const char *file = brief ? basename(frame->file) : frame->file;
    char line[16] = "";
    if (frame->line)
        snprintf(line, sizeof line, ":%" PRIu32, frame->line);
    snprintf(out.text, sizeof out.text, "%.*s%s%s%.*s", most, file, line, *file ? " in " : "", most,
             frame->function);
    return out;
}
