// The same through the runtime, with allocators that the simulated driver lacks. Exits with the
// number of broken expectations.
#include <cuda.h>

#include <array>
#include <cstdio>

namespace
{

int failures;

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define EXPECT_OK(call) EXPECT(static_cast<int>(call) == 0)

void expect(bool holds, const char *what, int line)
{
    if (!holds)
        std::fprintf(stderr, "line %d: expected %s (%d so far)\n", line, what, ++failures);
}

__global__ void store(int *place, int value)
{
    *place = value;
}

__global__ void store_late(int *place, int value)
{
    for (const long long start = clock64(); clock64() - start < 200'000'000;)
        continue;
    *place = value;
}

int load(const int *place)
{
    int value = -1;
    EXPECT_OK(cudaMemcpy(&value, place, sizeof value, cudaMemcpyDefault));
    return value;
}

cudaMemoryType type_of(const void *pointer)
{
    cudaPointerAttributes attributes{};
    EXPECT_OK(cudaPointerGetAttributes(&attributes, pointer));
    return attributes.type;
}

void errors_and_attributes()
{
    int *block = &failures;
    EXPECT(cudaMalloc(&block, 0) == cudaSuccess && block == nullptr);
    EXPECT(cudaMalloc(&block, SIZE_MAX) == cudaErrorMemoryAllocation);
    EXPECT(cudaGetLastError() == cudaErrorMemoryAllocation);
    EXPECT_OK(cudaMalloc(&block, 4096));
    EXPECT(type_of(block + 100) == cudaMemoryTypeDevice);
    EXPECT(cudaFree(block + 128) == cudaErrorInvalidValue);
    EXPECT_OK(cudaFree(block));
    EXPECT(type_of(block) == cudaMemoryTypeUnregistered);
    EXPECT(cudaFree(block) == cudaErrorInvalidValue);
    EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
    EXPECT_OK(cudaGetLastError());
}

void mapped_host_memory()
{
    std::array<int *, 2> hosts{};
    int *device = nullptr;
    for (int *&host : hosts)
        EXPECT_OK(cudaHostAlloc(&host, 4096, cudaHostAllocMapped));
    EXPECT(type_of(hosts[1]) == cudaMemoryTypeHost);
    EXPECT_OK(cudaHostGetDevicePointer(&device, hosts[1], 0));
    store<<<1, 1>>>(device, 42);
    EXPECT_OK(cudaFreeHost(hosts[0])); // which waits for the kernel
    EXPECT(*hosts[1] == 42);
    EXPECT_OK(cudaFreeHost(hosts[1]));
}

// Takes the whole device, to the last few pages, and frees it again. Returns half of its size.
size_t exhaust_and_free()
{
    std::array<void *, 256> blocks{};
    size_t free_bytes = 0;
    size_t total = 0;
    size_t count = 0;
    EXPECT_OK(cudaMemGetInfo(&free_bytes, &total));
    for (size_t size = free_bytes / 8; size >= (size_t{2} << 20U) && count < blocks.size();) {
        if (cudaMalloc(&blocks[count], size) == cudaSuccess)
            count++;
        else
            size /= 2;
    }
    EXPECT(cudaGetLastError() == cudaErrorMemoryAllocation);
    while (count > 0)
        EXPECT_OK(cudaFree(blocks[--count]));
    return free_bytes / 2 >> 21U << 21U;
}

void other_allocators_get_freed_memory()
{
    void *block = nullptr;
    EXPECT_OK(cudaMallocAsync(&block, exhaust_and_free(), nullptr));
    EXPECT_OK(cudaFreeAsync(block, nullptr));
    EXPECT_OK(cudaDeviceSynchronize());

    CUmemAllocationProp properties{};
    CUmemGenericAllocationHandle handle = 0;
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    EXPECT_OK(cuMemCreate(&handle, exhaust_and_free(), &properties, 0));
    EXPECT_OK(cuMemRelease(handle));

    cudaArray_t array = nullptr;
    const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    exhaust_and_free();
    EXPECT_OK(cudaMallocArray(&array, &format, 16384, 16384));
    EXPECT_OK(cudaFreeArray(array));

    int *managed = nullptr;
    exhaust_and_free();
    EXPECT_OK(cudaMallocManaged(&managed, size_t{1} << 20U));
    EXPECT_OK(cudaFree(managed));

    CUmodule module = nullptr;
    CUdeviceptr variable = 0;
    exhaust_and_free();
    EXPECT_OK(cuModuleLoadData(&module, ".version 7.0\n.target sm_70\n.address_size 64\n"
                                        ".visible .global .b8 big[268435456];"));
    EXPECT_OK(cuModuleGetGlobal(&variable, nullptr, module, "big"));
    EXPECT_OK(cuModuleUnload(module));
}

// Warp, for one, looks for the allocation's node in the graph.
void a_capture_gets_allocation_nodes()
{
    cudaStream_t stream = nullptr;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    cudaGraphNode_t first = nullptr;
    cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
    size_t count = 1;
    int *block = nullptr;
    EXPECT_OK(cudaStreamCreate(&stream));
    EXPECT_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    EXPECT_OK(cudaMallocAsync(&block, sizeof *block, stream));
    store<<<1, 1, 0, stream>>>(block, 7);
    EXPECT_OK(cudaStreamEndCapture(stream, &graph));
    EXPECT_OK(cudaGraphGetRootNodes(graph, &first, &count));
    EXPECT(cudaGraphNodeGetType(first, &type) == cudaSuccess && type == cudaGraphNodeTypeMemAlloc);
    EXPECT_OK(cudaGraphInstantiate(&executable, graph));
    EXPECT_OK(cudaGraphLaunch(executable, stream));
    EXPECT(load(block) == 7);
    EXPECT_OK(cudaFreeAsync(block, stream));
    EXPECT_OK(cudaStreamSynchronize(stream));
}

void async_blocks_survive_a_reset()
{
    int *block = nullptr;
    int *later = nullptr;
    EXPECT_OK(cudaMallocAsync(&block, sizeof *block, nullptr));
    store<<<1, 1>>>(block, 5);
    EXPECT_OK(cudaDeviceSynchronize());
    EXPECT_OK(cudaDeviceReset());
    EXPECT_OK(cudaMallocAsync(&later, sizeof *later, nullptr));
    store<<<1, 1>>>(later, 6);
    EXPECT(load(block) == 5 && load(later) == 6);
    EXPECT_OK(cudaFreeAsync(block, nullptr));
    EXPECT_OK(cudaFreeAsync(later, nullptr));
}

// Each context has default streams of its own, which do not follow those of another context.
void a_change_of_context_by_the_runtime_is_seen()
{
    CUcontext other = nullptr;
    int *block = nullptr;
    EXPECT_OK(cuCtxCreate(&other, nullptr, 0, 0));
    for (int warm_up = 0; warm_up < 2000; warm_up++) {
        EXPECT_OK(cudaMallocAsync(&block, sizeof *block, cudaStreamPerThread));
        if (warm_up == 1999)
            store_late<<<1, 1, 0, cudaStreamPerThread>>>(block, 1);
        EXPECT_OK(cudaFreeAsync(block, cudaStreamPerThread));
    }
    EXPECT_OK(cudaSetDevice(0));
    EXPECT_OK(cudaMallocAsync(&block, sizeof *block, cudaStreamPerThread));
    store<<<1, 1, 0, cudaStreamPerThread>>>(block, 2);
    EXPECT_OK(cuCtxSynchronize_v2(other));
    EXPECT(load(block) == 2);
    EXPECT_OK(cudaFreeAsync(block, cudaStreamPerThread));
    EXPECT_OK(cuCtxDestroy(other));
}

void reset()
{
    for (int round = 0; round < 2; round++) {
        int *block = nullptr;
        EXPECT_OK(cudaMalloc(&block, sizeof *block));
        store<<<1, 1>>>(block, round);
        EXPECT(load(block) == round);
        EXPECT_OK(cudaDeviceReset());
    }
}

void sticky_error()
{
    void *block = nullptr;
    void *pinned = nullptr;
    EXPECT_OK(cudaMalloc(&block, 4096));
    EXPECT_OK(cudaMallocHost(&pinned, 4096));
    store<<<1, 1>>>(nullptr, 1);
    EXPECT(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
    EXPECT(cudaFreeHost(pinned) == cudaErrorIllegalAddress);
    const cudaError_t freed = cudaFree(block);
    EXPECT(freed == cudaErrorIllegalAddress || freed == cudaSuccess);
    EXPECT(cudaMalloc(&block, size_t{1} << 30U) == cudaErrorIllegalAddress);
}

} // namespace

int main()
{
    errors_and_attributes();
    mapped_host_memory();
    other_allocators_get_freed_memory();
    a_capture_gets_allocation_nodes();
    a_change_of_context_by_the_runtime_is_seen();
    async_blocks_survive_a_reset();
    reset();
    sticky_error();
    return failures;
}
