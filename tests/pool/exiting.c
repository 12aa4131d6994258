/*
 * A program for process.c. It frees from an exit handler, a destructor and running threads, after
 * the driver has shut down, and prints what it finds.
 */
#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <streampool/streampool.h>

#define LARGE ((size_t)40 << 20)

static void *blocks[6];
static CUstream stream;
static atomic_int rounds;

static void *churn(void *unused)
{
    for (size_t size = 1;; size = size * 3 % LARGE, rounds++) {
        void *block = NULL;
        if (!streampool_malloc(&block, size) && streampool_free(block))
            fprintf(stderr, "a running thread's free failed: %s\n", streampool_last_error());
    }
    return unused;
}

static void free_in_handler(void)
{
    void *block = NULL;
    printf("handler: driver %d, frees %d %d %d %d %d, ", cuCtxSynchronize(),
           streampool_free(blocks[0]), streampool_free_async(blocks[1], stream),
           streampool_free_async(blocks[2], NULL), streampool_free_sync(blocks[3]),
           streampool_free_detached(blocks[4]));
    printf("malloc: %s\n", streampool_status_string(streampool_malloc(&block, LARGE)));
}

__attribute__((destructor)) static void free_in_destructor(void)
{
    printf("destructor: free %d\n", streampool_free(blocks[5]));
}

int main(int argc, char **argv)
{
    (void)argv;
    atexit(free_in_handler); /* before the driver's, so it runs after */
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        if (streampool_malloc(&blocks[i], LARGE))
            return 1;
    if (cuStreamCreate(&stream, 0))
        return 1;
    pthread_t thread;
    for (int i = 1; i < argc; i++)
        if (pthread_create(&thread, NULL, churn, NULL) || pthread_detach(thread))
            return 1;
    while (argc > 1 && rounds < 2000)
        continue;
    return 0;
}
