#include "trace/stacks/holders.h"

#include "base/fork.h"
#include "base/size.h"
#include "trace/stacks/stacks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NAMED_HOLDERS = 3
};

static sp_index_t stack_at; /* by address */

void sp_holders_note(uint64_t address, uint32_t stack)
{
    sp_index_remove(&stack_at, address);
    if (stack)
        sp_index_add(&stack_at, address, stack);
}

/* `bytes` has an entry for each frame, and this uses them up. */
static void name_largest(sp_holders_text_t *out, const sp_tree_t *tree, uint64_t *bytes)
{
    for (size_t named = 0; named < NAMED_HOLDERS; named++) {
        uint32_t largest = 0;
        for (uint32_t site = 0; site < tree->frame_count; site++)
            largest = bytes[site] > bytes[largest] ? site : largest;
        if (!bytes[largest])
            return;
        size_t length = strlen(out->text);
        snprintf(out->text + length, sizeof out->text - length, "%s %s from %.120s",
                 named ? ";" : ". The largest holders:", SP_SIZE(bytes[largest]),
                 sp_frame_format(&tree->frames[largest], true).text);
        bytes[largest] = 0;
    }
}

sp_holders_text_t sp_holders_describe(sp_scales_t scales)
{
    sp_holders_text_t out = {""};
    const sp_tree_t *tree = sp_stacks_lock();
    uint64_t *bytes = calloc(tree->frame_count, sizeof *bytes);
    if (bytes) {
        for (size_t i = 0; i < stack_at.capacity; i++) {
            sp_index_entry_t block = stack_at.entries[i];
            if (block.used)
                bytes[tree->stacks[block.value].site] += scales.weigh(block.key, scales.data);
        }
        name_largest(&out, tree, bytes);
    }
    sp_stacks_unlock();
    free(bytes);
    return out;
}

static void forget(void)
{
    stack_at = (sp_index_t){0};
}
SP_IN_FORKED_CHILD(forget)
