/* A plug-in that links the driver. It is built twice, once under the name of a UCX module. */
#include <cuda.h>
#include <dlfcn.h>

#pragma GCC visibility push(default)
void *plugin_lookup(void *handle, const char *name);
size_t plugin_range_size(CUdeviceptr address);
int plugin_export(CUdeviceptr address);
#pragma GCC visibility pop

void *plugin_lookup(void *handle, const char *name)
{
    void *volatile found = dlsym(handle, name); /* not a tail call: it must come from here */
    return found;
}

size_t plugin_range_size(CUdeviceptr address)
{
    size_t size = 0;
    return cuMemGetAddressRange(NULL, &size, address) ? 0 : size;
}

int plugin_export(CUdeviceptr address)
{
    CUipcMemHandle handle;
    return cuIpcGetMemHandle(&handle, address) != CUDA_SUCCESS;
}
