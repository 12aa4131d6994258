/*
 * A trace in the format of torch.cuda.memory._dump_snapshot(), for PyTorch's viewer: a history, and
 * then the state after that history. The history is written as it is read, and takes no memory.
 */
#ifndef SP_CLI_REPORT_SNAPSHOT_H
#define SP_CLI_REPORT_SNAPSHOT_H

#include "cli/report/census.h"
#include "cli/report/ground.h"

#include <stdio.h>

typedef struct snapshot {
    FILE *file; /* NULL when none is wanted, and once it is finished; the caller closes the file */
    const sp_tree_t *tree;
    sp_index_t remembered; /* the objects that the pickle can refer to, by number */
    uint32_t remembered_count;
} snapshot_t;

void snapshot_begin(snapshot_t *snapshot, FILE *file, const sp_tree_t *tree);

/* For an action of the log, or one that changes the slabs or the pages. */
void snapshot_add(snapshot_t *snapshot, sp_action_t action, const block_t *block, int64_t time);

/*
 * With no ground, each block is a segment of its own. False if memory ran out, after complaining.
 */
bool snapshot_finish(snapshot_t *snapshot, const ground_t *ground, const blocks_t *blocks);

void snapshot_destroy(snapshot_t *snapshot);

#endif
