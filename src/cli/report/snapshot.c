#include "cli/report/snapshot.h"

#include "base/clock.h"
#include "cli/support/complain.h"

#include <stdlib.h>
#include <string.h>

/* ---- A pickle of plain lists and dicts, with only the opcodes that the viewer reads ---- */

enum {
    OP_PROTOCOL = 0x80,
    OP_STOP = '.',
    OP_MARK = '(',
    OP_LIST = ']',
    OP_APPEND = 'a',
    OP_DICT = '}',
    OP_SET_ITEMS = 'u',
    OP_TEXT = 'X',
    OP_BYTE = 'K',
    OP_LONG = 0x8a,
    OP_PAIR = 0x86,
    OP_REMEMBER = 0x94,
    OP_RECALL = 'j',
    OP_RECALL_EARLY = 'h',
    PROTOCOL = 4
};

/* The kinds of object that are written once, and from then on recalled. */
typedef enum kind {
    LITERAL,
    FRAME,
    STACK
} kind_t;

static void put_op(snapshot_t *snapshot, int op, uint64_t argument, size_t bytes)
{
    putc_unlocked(op, snapshot->file);
    for (; bytes--; argument >>= 8)
        putc_unlocked((uint8_t)argument, snapshot->file);
}

#define OP(snapshot, op) put_op(snapshot, op, 0, 0)

static void put_number(snapshot_t *snapshot, uint64_t number)
{
    size_t bytes = (sp_high_bit(number | 1) + 1) / 8 + 1; /* with room for a sign */
    if (number > UINT8_MAX) {
        OP(snapshot, OP_LONG);
        put_op(snapshot, (int)sp_min(bytes, 8), sp_min(number, INT64_MAX), sp_min(bytes, 8));
    } else {
        put_op(snapshot, OP_BYTE, number, 1);
    }
}

static void put_string(snapshot_t *snapshot, const char *text)
{
    char valid[SP_FRAME_LONGEST_TEXT];
    snprintf(valid, sizeof valid, "%s", text);
    put_op(snapshot, OP_TEXT, strlen(valid), 4);
    fputs(cli_make_printable(valid), snapshot->file);
}

static bool recall(snapshot_t *snapshot, kind_t kind, uint64_t name)
{
    uint32_t number = sp_index_find(&snapshot->remembered, name << 2 | kind);
    if (number != SP_INDEX_NONE)
        put_op(snapshot, number > UINT8_MAX ? OP_RECALL : OP_RECALL_EARLY, number,
               number > UINT8_MAX ? 4 : 1);
    return number != SP_INDEX_NONE;
}

/* For the object that has just been written. If memory runs out, it is written again next time. */
static void remember(snapshot_t *snapshot, kind_t kind, uint64_t name)
{
    OP(snapshot, OP_REMEMBER);
    sp_index_add(&snapshot->remembered, name << 2 | kind, snapshot->remembered_count++);
}

static void put_literal(snapshot_t *snapshot, const char *literal)
{
    if (recall(snapshot, LITERAL, (uintptr_t)literal))
        return;
    put_string(snapshot, literal);
    remember(snapshot, LITERAL, (uintptr_t)literal);
}

static void begin_dict(snapshot_t *snapshot)
{
    OP(snapshot, OP_DICT);
    OP(snapshot, OP_MARK);
}

static void set_number(snapshot_t *snapshot, const char *key, uint64_t number)
{
    put_literal(snapshot, key);
    put_number(snapshot, number);
}

static void set_literal(snapshot_t *snapshot, const char *key, const char *literal)
{
    put_literal(snapshot, key);
    put_literal(snapshot, literal);
}

/* Ends a dict that is an item of a list. */
static void append_dict(snapshot_t *snapshot)
{
    OP(snapshot, OP_SET_ITEMS);
    OP(snapshot, OP_APPEND);
}

/* ---- Stacks ---- */

static void put_frame(snapshot_t *snapshot, uint32_t position)
{
    const sp_frame_t *frame = &snapshot->tree->frames[position];
    if (recall(snapshot, FRAME, position))
        return;
    begin_dict(snapshot);
    put_literal(snapshot, "filename");
    put_string(snapshot, frame->file);
    put_literal(snapshot, "name");
    put_string(snapshot, frame->function);
    set_number(snapshot, "line", frame->line);
    OP(snapshot, OP_SET_ITEMS);
    remember(snapshot, FRAME, position);
}

static void set_frames(snapshot_t *snapshot, uint32_t stack)
{
    put_literal(snapshot, "frames");
    if (recall(snapshot, STACK, stack))
        return;
    OP(snapshot, OP_LIST);
    for (uint32_t each = stack; each; each = snapshot->tree->stacks[each].caller) {
        put_frame(snapshot, snapshot->tree->stacks[each].frame);
        OP(snapshot, OP_APPEND);
    }
    remember(snapshot, STACK, stack);
}

/* ---- The history ---- */

void snapshot_begin(snapshot_t *snapshot, FILE *file, const sp_tree_t *tree)
{
    *snapshot = (snapshot_t){.file = file, .tree = tree};
    if (!file)
        return;
    put_op(snapshot, OP_PROTOCOL, PROTOCOL, 1);
    begin_dict(snapshot);
    put_literal(snapshot, "device_traces");
    OP(snapshot, OP_LIST);
    OP(snapshot, OP_LIST); /* a log does not tell devices apart */
}

static void put_entry(snapshot_t *snapshot, const char *action, const block_t *block, int64_t time)
{
    begin_dict(snapshot);
    set_literal(snapshot, "action", action);
    set_number(snapshot, "addr", block->address);
    set_number(snapshot, "size", block->size);
    set_number(snapshot, "stream", block->stream);
    set_number(snapshot, "time_us", (uint64_t)(time / SP_MICROSECOND));
    if (strcmp(action, "oom") == 0)
        set_number(snapshot, "device_free", 0); /* the viewer needs it; a log does not have it */
    set_frames(snapshot, block->stack);
    append_dict(snapshot);
}

void snapshot_add(snapshot_t *snapshot, sp_action_t action, const block_t *block, int64_t time)
{
    static const char *const names[] = {[SP_ACTION_ALLOCATE] = "alloc",
                                        [SP_ACTION_FREE] = "free_completed",
                                        [SP_ACTION_FAILURE] = "oom",
                                        [SP_ACTION_TAKE_SLAB] = "segment_alloc",
                                        [SP_ACTION_RETURN_SLAB] = "segment_free",
                                        [SP_ACTION_MAP] = "segment_map",
                                        [SP_ACTION_UNMAP] = "segment_unmap"};
    if (!snapshot->file)
        return;
    if (action == SP_ACTION_FREE)
        put_entry(snapshot, "free_requested", block, time);
    put_entry(snapshot, names[action], block, time);
}

/* ---- The state ---- */

static void put_block(snapshot_t *snapshot, const block_t *block, bool is_live)
{
    begin_dict(snapshot);
    set_number(snapshot, "address", block->address);
    set_number(snapshot, "size", block->size);
    set_number(snapshot, "requested_size", is_live ? block->size : 0);
    set_literal(snapshot, "state", is_live ? "active_allocated" : "inactive");
    set_frames(snapshot, block->stack);
    append_dict(snapshot);
}

static void put_gap(snapshot_t *snapshot, uint64_t start, uint64_t end)
{
    if (start < end)
        put_block(snapshot, &(block_t){.address = start, .size = end - start}, false);
}

/* The viewer adds up sizes to find addresses, so the blocks must fill the segment. */
static const block_t *put_segment(snapshot_t *snapshot, extent_t segment, const block_t *block,
                                  const block_t *end)
{
    uint64_t filled = segment.start;
    uint64_t limit = segment.start + segment.size;
    uint64_t live = 0;
    begin_dict(snapshot);
    put_literal(snapshot, "blocks");
    OP(snapshot, OP_LIST);
    for (; block < end && block->address < limit; block++) {
        if (block->address < filled || block->size > limit - block->address)
            continue;
        put_gap(snapshot, filled, block->address);
        put_block(snapshot, block, true);
        filled = block->address + block->size;
        live += block->size;
    }
    put_gap(snapshot, filled, limit);
    set_number(snapshot, "device", 0);
    set_number(snapshot, "address", segment.start);
    set_number(snapshot, "total_size", segment.size);
    set_number(snapshot, "allocated_size", live);
    set_number(snapshot, "active_size", live);
    set_number(snapshot, "requested_size", live);
    set_number(snapshot, "stream", 0);
    set_literal(snapshot, "segment_type", "large");
    put_literal(snapshot, "segment_pool_id");
    put_number(snapshot, 0);
    put_number(snapshot, 0);
    OP(snapshot, OP_PAIR);
    set_frames(snapshot, 0);
    append_dict(snapshot);
    return block;
}

static int by_address(const void *left, const void *right)
{
    const block_t *a = left;
    const block_t *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

static void put_state(snapshot_t *snapshot, const extents_t *segments, const blocks_t *live)
{
    const block_t *block = live->items;
    OP(snapshot, OP_APPEND); /* the one device's history */
    put_literal(snapshot, "segments");
    OP(snapshot, OP_LIST);
    for (size_t i = 0; i < segments->count; i++)
        block = put_segment(snapshot, segments->items[i], block, live->items + live->count);
    OP(snapshot, OP_SET_ITEMS);
    OP(snapshot, OP_STOP);
}

bool snapshot_finish(snapshot_t *snapshot, const ground_t *ground, const blocks_t *blocks)
{
    if (!snapshot->file)
        return true;
    blocks_t live = {calloc(blocks->count + 1, sizeof(block_t)), 0};
    if (!live.items)
        return CLI_FAIL(false, "out of memory");
    for (size_t slot = 0; slot < blocks->count; slot++)
        if (blocks->items[slot].size)
            live.items[live.count++] = blocks->items[slot];
    qsort(live.items, live.count, sizeof(block_t), by_address);

    extents_t segments = {0};
    bool listed = !ground || ground_list(ground, &segments);
    for (const block_t *each = live.items; listed && !ground && each < live.items + live.count;
         each++)
        listed = extents_append(&segments, (extent_t){each->address, each->size, 0});
    put_state(snapshot, &segments, &live);
    free(segments.items);
    free(live.items);
    snapshot->file = NULL;
    return listed;
}

void snapshot_destroy(snapshot_t *snapshot)
{
    sp_index_destroy(&snapshot->remembered);
}
