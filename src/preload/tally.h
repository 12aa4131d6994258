/*
 * Whether anything was intercepted.
 *
 * Under `streampool run --stats`, most processes of a job never touch CUDA, and some may not load
 * the preload at all. So each that does allocate appends marks to the launcher's file, and the
 * launcher speaks for the job. Without the launcher, each process speaks for itself.
 */
#ifndef SP_PRELOAD_TALLY_H
#define SP_PRELOAD_TALLY_H

#define SP_TALLY_INTERCEPTED 'i'
#define SP_TALLY_SUMMARISED 's'

#define SP_TALLY_NOTHING                                                                           \
    "nothing was intercepted: no cudaMalloc or cuMemAlloc call reached the pool"

void sp_tally_interception(void);

#endif
