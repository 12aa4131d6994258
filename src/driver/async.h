/* What older headers lack: the driver's stream-ordered pools, and kinds of memory. */
#ifndef SP_DRIVER_ASYNC_H
#define SP_DRIVER_ASYNC_H

#include <cuda.h>
#include <string.h>

/* Since CUDA 12.8: a flag in a pool's usage, and the attribute that lists a device's algorithms. */
#define SP_USAGE_DECOMPRESSION 0x2
#define SP_ATTRIBUTE_DECOMPRESSION ((CUdevice_attribute)136)

/* Since CUDA 12.2: host memory as a location, and the attribute with a device's nearest node. */
#define SP_LOCATION_HOST_NODE ((CUmemLocationType)3)
#define SP_ATTRIBUTE_HOST_NODE ((CUdevice_attribute)134)

/* CUmemPoolProps, whose last fields older headers lack. */
typedef struct sp_async_pool_properties {
    CUmemAllocationType type;
    CUmemAllocationHandleType handle_types;
    CUmemLocation location;
    void *windows_security;
    size_t max_size; /* or 0 */
    unsigned short usage;
    unsigned char later_fields[54];
} sp_async_pool_properties_t;

_Static_assert(sizeof(sp_async_pool_properties_t) == sizeof(CUmemPoolProps), "the driver's layout");

static inline sp_async_pool_properties_t sp_async_pool_properties(const CUmemPoolProps *given)
{
    sp_async_pool_properties_t properties;
    memcpy(&properties, given, sizeof properties);
    return properties;
}

#endif
