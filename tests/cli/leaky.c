/*
 * An unmodified program with a leak, for tests/cli/stacks.c. Its argument says how it ends. The
 * leak is smaller than the weights and than a step's scratch memory, and comes from a function
 * that is inlined. The tests find each line by the word in its comment.
 */
#include <cuda.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)

enum {
    LAYERS = 6,
    STEPS = 40,
    THREADS = 4
};

static CUcontext context;

static void check(CUresult result)
{
    if (result)
        exit(1);
}

static inline __attribute__((always_inline)) void remember(void)
{
    CUdeviceptr entry = 0;
    check(cuMemAlloc(&entry, MIB)); /* LEAK */
}

static __attribute__((noinline)) void *train(void *unused)
{
    check(cuCtxSetCurrent(context));
    for (int step = 0; step < STEPS; step++) {
        CUdeviceptr scratch = 0;
        check(cuMemAlloc(&scratch, 100 * MIB)); /* SCRATCH */
        remember();                             /* CALLER */
        check(cuMemFree(scratch));
    }
    return unused;
}

/* Their stacks are too small for reading line numbers. ThreadSanitizer makes them larger. */
static void train_in_threads(void)
{
    pthread_t threads[THREADS];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, MIB / 8);
    for (size_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], &small, train, NULL);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
    const char *ending = argc > 1 ? argv[1] : "";
    CUdeviceptr weights[LAYERS];
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    if (!strcmp(ending, "threads"))
        train_in_threads();
    for (int layer = 0; layer < LAYERS; layer++)
        check(cuMemAlloc(&weights[layer], 50 * MIB)); /* WEIGHTS */
    train(NULL);
    for (int layer = 0; strcmp(ending, "untidy") != 0 && layer < LAYERS; layer++)
        check(cuMemFree(weights[layer]));
    if (!strcmp(ending, "reset"))
        check(cuDevicePrimaryCtxReset(0));
    return 0;
}
