#include "store/paged.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/size.h"
#include "driver/async.h"
#include "trace/step.h"

static streampool_status_t status_of(CUresult result, const char *call)
{
    return result == CUDA_ERROR_OUT_OF_MEMORY ? STREAMPOOL_ERROR_OUT_OF_MEMORY
                                              : sp_driver_status(result, call);
}

bool sp_paged_were_refused(void)
{
    int error = streampool_last_cuda_error();
    return error == CUDA_ERROR_NOT_SUPPORTED || error == CUDA_ERROR_NOT_PERMITTED ||
           error == CUDA_ERROR_INVALID_VALUE || error == CUDA_ERROR_INVALID_DEVICE;
}

/* ---- What a device can do ---- */

static CUmemLocation location_of(const sp_paging_t *paging)
{
    return paging->on_host ? (CUmemLocation){SP_LOCATION_HOST_NODE, paging->host_node}
                           : (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, paging->device};
}

/* Asking for a chunk that can be shared costs nothing, and cannot be done later. */
static CUmemAllocationProp kind_of_chunk(const sp_paging_t *paging)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = location_of(paging),
                                 .allocFlags.gpuDirectRDMACapable = paging->for_rdma};
}

static bool has(CUdevice device, CUdevice_attribute attribute)
{
    int value = 0;
    return !sp_cuda.device_attribute(&value, attribute, device) && value;
}

static const char *find_lack(const sp_paging_t *paging)
{
    CUmemAllocationProp kind = kind_of_chunk(paging);
    size_t unit = 0;
    if (!has(paging->device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        return "the device has no virtual memory";
    if (!has(paging->device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        return "the device cannot share pages with other processes";
    if (sp_cuda.granularity(&unit, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM) || !unit ||
        SP_PAGE % unit)
        return "the device cannot map 2 MiB at a time";
    return paging->device < SP_MOST_DEVICES ? NULL : "there are more than 64 devices";
}

/* A linked pool never sees a program enable peer access, so every device that can gets access. */
static CUresult find_devices_in_reach(sp_paging_t *paging)
{
    int count = 0;
    CUresult result = sp_cuda.device_count(&count);
    paging->reached_by_all = count <= SP_MOST_DEVICES;
    for (CUdevice other = 0; !result && other < count && other < SP_MOST_DEVICES; other++) {
        int can = other == paging->device;
        if (!can)
            result = sp_cuda.can_access_peer(&can, other, paging->device);
        paging->reached_by |= (uint64_t)(can != 0) << other;
        paging->reached_by_all &= can != 0;
    }
    return result;
}

sp_paging_t sp_paged_probe(CUdevice device)
{
    sp_assert_may_call_driver();
    sp_paging_t paging = {
        .device = device,
        .for_rdma = has(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)};
    if (!(paging.lack = find_lack(&paging)) && find_devices_in_reach(&paging))
        paging.lack = "the driver would not say which devices can reach pages";
    return paging;
}

/* A host that has no NUMA nodes says -1, and wants 0. */
sp_paging_t sp_paged_probe_host(CUdevice device)
{
    sp_paging_t paging = sp_paged_probe(device);
    paging.on_host = true;
    paging.for_rdma = false;
    if (sp_cuda.device_attribute(&paging.host_node, SP_ATTRIBUTE_HOST_NODE, device))
        paging.lack = "a driver before CUDA 12.2 cannot map host memory";
    if (paging.host_node < 0)
        paging.host_node = 0;
    return paging;
}

/* ---- Addresses ---- */

streampool_status_t sp_paged_reserve(uint64_t size, uint64_t alignment, uint64_t *start)
{
    sp_assert_may_call_driver();
    CUdeviceptr address = 0;
    CUresult result = sp_cuda.address_reserve(&address, size, alignment, 0, 0);
    if (!result)
        *start = address;
    return status_of(result, "cuMemAddressReserve");
}

void sp_paged_unreserve(uint64_t start, uint64_t size)
{
    sp_assert_may_call_driver();
    sp_cuda.address_free(start, size);
}

/* ---- Chunks ---- */

/* Uses up the handle. */
static streampool_status_t map_chunk(CUmemGenericAllocationHandle chunk, uint64_t start,
                                     uint64_t size)
{
    CUresult result = sp_cuda.map(start, size, 0, chunk, 0);
    sp_cuda.chunk_release(chunk);
    return status_of(result, "cuMemMap");
}

/* The driver tells libraries that a host chunk is host memory, so the CPU gets access to those. */
static streampool_status_t give_access(uint64_t start, uint64_t size, const sp_paging_t *paging)
{
    CUmemAccessDesc grants[SP_MOST_DEVICES + 1];
    size_t count = 0;
    if (paging->on_host)
        grants[count++] =
            (CUmemAccessDesc){location_of(paging), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    for (uint64_t devices = paging->reached_by; devices; devices &= devices - 1)
        grants[count++] = (CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, (int)sp_low_bit(devices)},
                                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return status_of(sp_cuda.set_access(start, size, grants, count), "cuMemSetAccess");
}

streampool_status_t sp_paged_map(const sp_paging_t *paging, uint64_t start, uint64_t size,
                                 uint64_t chunk_size)
{
    sp_assert_may_call_driver();
    CUmemAllocationProp kind = kind_of_chunk(paging);
    streampool_status_t status = STREAMPOOL_SUCCESS;
    sp_step_t step = sp_step_begin(SP_OP_MAP);
    uint64_t mapped = 0;
    while (!status && mapped < size) {
        CUmemGenericAllocationHandle chunk = 0;
        uint64_t part = sp_min(chunk_size, size - mapped);
        if (!(status = status_of(sp_cuda.chunk_create(&chunk, part, &kind, 0), "cuMemCreate")) &&
            !(status = map_chunk(chunk, start + mapped, part)))
            mapped += part;
    }
    if (!status)
        status = give_access(start, size, paging);
    if (status && mapped)
        sp_cuda.unmap(start, mapped);
    sp_step_end(step, status ? 0 : size);
    if (!status)
        sp_log(SP_LOG_DEBUG, "mapped %s of pages at %p", SP_SIZE(size), sp_as_pointer(start));
    return status;
}

streampool_status_t sp_paged_unmap(uint64_t start, uint64_t size)
{
    sp_assert_may_call_driver();
    sp_step_t step = sp_step_begin(SP_OP_UNMAP);
    CUresult result = sp_cuda.unmap(start, size);
    sp_step_end(step, result ? 0 : size);
    if (!result)
        sp_log(SP_LOG_DEBUG, "unmapped %s of pages at %p", SP_SIZE(size), sp_as_pointer(start));
    return sp_driver_status(result, "cuMemUnmap");
}

/* ---- Other processes ---- */

streampool_status_t sp_paged_export(uint64_t address, int *file)
{
    CUmemGenericAllocationHandle chunk = 0;
    CUresult result = sp_cuda.chunk_retain(&chunk, sp_as_pointer(address));
    if (result)
        return sp_driver_status(result, "cuMemRetainAllocationHandle");
    result = sp_cuda.chunk_export(file, chunk, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    sp_cuda.chunk_release(chunk);
    return sp_driver_status(result, "cuMemExportToShareableHandle");
}

streampool_status_t sp_paged_import(int file, uint64_t start, uint64_t size, CUdevice device)
{
    CUmemGenericAllocationHandle chunk = 0;
    CUresult result = sp_cuda.chunk_import(&chunk, sp_as_pointer((uint64_t)file),
                                           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    streampool_status_t status = result ? status_of(result, "cuMemImportFromShareableHandle")
                                        : map_chunk(chunk, start, size);
    sp_paging_t one_device = {.reached_by = UINT64_C(1) << device % SP_MOST_DEVICES};
    if (!status && (status = give_access(start, size, &one_device)))
        sp_cuda.unmap(start, size);
    return status;
}

void sp_paged_give_up(uint64_t start, uint64_t mapped, uint64_t reserved)
{
    if (mapped)
        sp_cuda.unmap(start, mapped);
    if (reserved)
        sp_paged_unreserve(start, reserved);
}
