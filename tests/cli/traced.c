/* An unmodified program for the tests to run and to trace. Its argument names what it does. */
#include <cuda.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

static CUcontext context;

static void check(CUresult result)
{
    if (result)
        exit(1);
}

static CUdeviceptr allocate(size_t size)
{
    CUdeviceptr block = 0;
    check(cuMemAlloc(&block, size));
    return block;
}

static void copy(void)
{
    static char pageable[4 * MIB];
    void *pinned = NULL;
    CUdeviceptr block = allocate(8 * MIB);
    check(cuMemAllocHost(&pinned, 4 * MIB));
    check(cuMemcpyHtoD(block, pageable, MIB));
    check(cuMemcpyHtoDAsync(block, pinned, 2 * MIB, NULL));
    check(cuMemcpyDtoH(pageable, block, 3 * MIB));
    for (int i = 0; i < 2; i++)
        check(cuMemcpyAsync((CUdeviceptr)pinned, block, 2 * MIB, NULL));
    check(cuMemcpyDtoDAsync(block + 4 * MIB, block, MIB / 2, NULL));
    check(cuMemFree(block));
}

/* The second version came with CUDA 13, so older headers do not declare it. */
CUresult copy_batch(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                    void *attributes, size_t *indices, size_t attribute_count,
                    CUstream stream) __asm__("cuMemcpyBatchAsync_v2") __attribute__((weak));

static void copy_in_a_batch(void)
{
    unsigned attributes[8] = {1}; /* the source is read in stream order */
    void *pinned = NULL;
    CUstream stream = NULL;
    CUdeviceptr block = allocate(8 * MIB);
    check(cuMemAllocHost(&pinned, 4 * MIB));
    check(cuStreamCreate(&stream, 0));
    CUdeviceptr to[] = {block, block + 4 * MIB};
    CUdeviceptr from[] = {(CUdeviceptr)pinned, block + 2 * MIB};
    check(copy_batch(to, from, (size_t[]){MIB, 2 * MIB}, 2, attributes, (size_t[]){0}, 1, stream));
    check(cuMemFree(block));
}

static void allocate_in_stream_order(void)
{
    for (int i = 0; i < 7; i++) {
        CUdeviceptr block = 0;
        check(cuMemAllocAsync(&block, 1, NULL) || cuMemFreeAsync(block, NULL));
    }
}

static void *churn(void *unused)
{
    check(cuCtxSetCurrent(context));
    for (size_t i = 0; i < 5000; i++)
        check(cuMemFree(allocate(1 + i)));
    return unused;
}

static void churn_in_threads(void)
{
    pthread_t threads[4];
    for (size_t i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, churn, NULL);
    for (size_t i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

/* Its rows fill a buffer, so this thread has to write them. */
static void *churn_while_cancelled(void *unused)
{
    pthread_cancel(pthread_self());
    for (int i = 0; i < 4; i++)
        churn(unused);
    return unused;
}

static void churn_in_cancelled_thread(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, churn_while_cancelled, NULL);
    pthread_join(thread, NULL);
}

/* ---- A signal while this thread is writing the log ---- */

/* A sanitizer calls these too, before it is ready. */
#define INTERPOSED __attribute__((visibility("default"), no_sanitize("thread")))

static atomic_bool wants_signal;

/*
 * The log's own thread sleeps in this. If it never wakes, whoever fills a buffer has to write it.
 */
INTERPOSED int poll(struct pollfd *files, nfds_t count, int timeout)
{
    struct timespec time = {timeout / 1000, timeout % 1000 * 1000000L};
    return ppoll(files, count, timeout < 0 || wants_signal ? NULL : &time, NULL);
}

/* The log asks for this before each write, with its lock held. */
INTERPOSED int getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
    if (wants_signal && resource == RLIMIT_FSIZE)
        raise(SIGUSR1);
    return (int)syscall(SYS_prlimit64, 0, resource, NULL, limit);
}

static void leave(int status)
{
    exit(status); // NOLINT(bugprone-signal-handler,cert-sig30-c): programs do this all the same
}

static void churn_until_signalled(void)
{
    signal(SIGUSR1, leave);
    for (int i = 0; i < 4; i++)
        churn(NULL);
}

/* ---- A thread that outlives main() ---- */

static void *churn_after(void *thread)
{
    pthread_join(*(pthread_t *)thread, NULL);
    return churn(NULL);
}

static void leave_a_thread_behind(void)
{
    static pthread_t main_thread;
    pthread_t thread;
    main_thread = pthread_self();
    pthread_create(&thread, NULL, churn_after, &main_thread);
    pthread_detach(thread);
    pthread_exit(NULL);
}

int main(int argc, char **argv)
{
    const char *task = argc > 1 ? argv[1] : "";
    pid_t child = strcmp(task, "fork") ? 0 : fork();
    wants_signal = !strcmp(task, "signal");
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    CUdeviceptr block = allocate(1234);
    if (!strcmp(task, "copy"))
        copy();
    if (!strcmp(task, "batch"))
        copy_in_a_batch();
    if (!strcmp(task, "async"))
        allocate_in_stream_order();
    if (!strcmp(task, "vanish"))
        _exit(0);
    if (!strcmp(task, "threads"))
        churn_in_threads();
    if (!strcmp(task, "cancel"))
        churn_in_cancelled_thread();
    if (wants_signal)
        churn_until_signalled();
    if (!strcmp(task, "outlive"))
        leave_a_thread_behind();
    if (!strcmp(task, "fail") && !cuMemAlloc(&block, MIB << 20))
        return 1;
    if (!strcmp(task, "overflow"))
        return cuMemAlloc(&block, 8 * MIB) || cuDevicePrimaryCtxReset(0);
    if (!strcmp(task, "hang"))
        pause();
    check(cuMemFree(block));
    return child && waitpid(child, NULL, 0) < 0;
}
