/*
 * A program for compute-sanitizer: `sanitized ALLOCATOR SCENE`. test_sanitizer.py finds the line
 * of each fault by its comment. The allocator is "malloc" or "async", or, with LINKED, "linked".
 */
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <string>
#include <thread>
#ifdef LINKED
#include <streampool/host.h>
#include <streampool/streampool.h>
#endif

#define CHECK(call)                                                                                \
    do {                                                                                           \
        if (call) {                                                                                \
            printf("line %d failed\n", __LINE__);                                                  \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static std::string allocator;
static cudaStream_t stream;

__global__ void poke(char *block, size_t offset)
{
    block[offset] = 1;
}

__global__ void dawdle()
{
    for (const long long start = clock64(); clock64() - start < 200'000'000;) {
    }
}

static char *allocate(size_t size)
{
    void *block = nullptr;
#ifdef LINKED
    CHECK(streampool_malloc_async(&block, size, stream));
#else
    CHECK(allocator == "async" ? cudaMallocAsync(&block, size, stream) : cudaMalloc(&block, size));
#endif
    return static_cast<char *>(block);
}

static void release(char *block)
{
#ifdef LINKED
    CHECK(streampool_free_async(block, stream));
#else
    CHECK(allocator == "async" ? cudaFreeAsync(block, stream) : cudaFree(block));
#endif
}

/* Each fault is waited for, so that the reports come in this order. */
static void make_three_faults(bool has_gaps)
{
    /* The driver leaves no gap behind a round size, and reuses an address at once. */
    const size_t size = has_gaps ? 1024 : 1000;
    char *block = allocate(size);
    char *neighbour = allocate(size);
    poke<<<1, 1, 0, stream>>>(block, size); /* overrun */
    cudaStreamSynchronize(stream);

    release(block);
    char *successor = has_gaps ? allocate(size) : nullptr;
    cudaStreamSynchronize(stream);
    poke<<<1, 1, 0, stream>>>(block, 0); /* use after free */
    cudaStreamSynchronize(stream);

    allocate(777); /* leak */
    release(neighbour);
    if (successor)
        release(successor);
}

static void free_behind_queued_work()
{
    for (size_t size : {1, 1024, 5000, 2 << 20, 40 << 20}) {
        char *block = allocate(size);
        dawdle<<<1, 1, 0, stream>>>();
        CHECK(cudaMemsetAsync(block, 0, size, stream));
        poke<<<1, 1, 0, stream>>>(block, size - 1);
        release(block);
    }
}

/* The graph reuses its temporaries' bytes in other sizes, and runs after their frees. */
static void run_a_graph()
{
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (size_t size : {100000, 3000, 70000, 100000, 200000}) {
        char *first = allocate(size);
        char *second = allocate(size / 3);
        CHECK(cudaMemsetAsync(first, 0, size, stream));
        poke<<<1, 1, 0, stream>>>(second, size / 3 - 1);
        release(first);
        release(second);
    }
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    for (int launch = 0; launch < 2; launch++)
        CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphDestroy(graph));
}

static void use_pinned_memory()
{
    void *pinned = nullptr;
#ifdef LINKED
    CHECK(streampool_host_malloc(&pinned, 100, 0));
    poke<<<1, 1, 0, stream>>>(static_cast<char *>(pinned), 99);
    CHECK(streampool_host_free_async(pinned, stream));
#else
    CHECK(cudaMallocHost(&pinned, 100));
    poke<<<1, 1, 0, stream>>>(static_cast<char *>(pinned), 99);
    CHECK(cudaFreeHost(pinned));
#endif
}

/* Its destructor runs after the exit handlers that the first allocation brings. */
struct freed_at_exit {
    char *block = nullptr;
    ~freed_at_exit()
    {
        release(block);
    }
};

static void do_it_right()
{
    free_behind_queued_work();
    if (allocator != "malloc")
        run_a_graph();
    use_pinned_memory();
    char *block = allocate(100);
    std::thread(release, block).join();
    std::thread([] { release(allocate(100)); }).join();
}

/*
 * The first call after a reset is an allocation, and the last call of all is a reset. Only
 * some resets make the driver give the same addresses again.
 */
static void reset_often()
{
    stream = cudaStreamPerThread;
    for (int life = 0; life < 6; life++) {
        char *block = allocate(100);
        poke<<<1, 1, 0, stream>>>(block, 99);
        release(block);
#ifdef LINKED
        CHECK(streampool_free_sync(allocate(100)));
#endif
        CHECK(cudaDeviceReset());
    }
}

int main(int count, char **arguments)
{
    CHECK(count != 3);
    allocator = arguments[1];
    const std::string scene = arguments[2];
    if (scene == "first") { /* the allocation comes before any other CUDA call */
        stream = cudaStreamPerThread;
        char *block = allocate(100);
        poke<<<1, 1, 0, stream>>>(block, 99);
        release(block);
        CHECK(cudaDeviceSynchronize());
    }
    CHECK(cudaStreamCreate(&stream));
    if (scene == "faults" || scene == "plain_faults") {
        make_three_faults(scene == "faults");
    } else if (scene == "right") {
        static freed_at_exit last;
        last.block = allocate(100);
        do_it_right();
        CHECK(cudaDeviceSynchronize());
    } else if (scene == "reset") {
        reset_often();
    }
    puts("done");
}
