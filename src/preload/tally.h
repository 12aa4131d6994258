/*
 * Whether anything was intercepted, and whether the pool had a chance to reuse it.
 *
 * Under `streampool run --stats`, most processes of a job never touch CUDA, and some may not load
 * the preload at all. So each that does allocate appends marks to the launcher's file, and the
 * launcher speaks for the job. Without the launcher, each process speaks for itself.
 */
#ifndef SP_PRELOAD_TALLY_H
#define SP_PRELOAD_TALLY_H

#define SP_TALLY_NOTHING                                                                           \
    "nothing was intercepted: no cudaMalloc or cudaMallocAsync call reached the pool"

/* An allocation, and a free, that the pool takes on. */
void sp_tally_interception(void);
void sp_tally_free(void);

/* A cudaMallocAsync that is left to the driver. The reason is a literal. */
void sp_tally_declined(const char *reason);

#endif
