#include "peer/registration.h"

#include "driver/driver.h"

/* UCX's number for the current device, by which it picks the nearest network card. */
static ucs_sys_device_t current_device(void)
{
    const sp_driver_t *driver = sp_driver_open();
    CUdevice device = 0;
    int domain = 0;
    int bus = 0;
    int slot = 0;
    ucs_sys_device_t number = UCS_SYS_DEVICE_ID_UNKNOWN;
    if (!driver->context_device(&device) &&
        !driver->device_attribute(&domain, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, device) &&
        !driver->device_attribute(&bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device) &&
        !driver->device_attribute(&slot, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, device))
        sp_ucx.ucs_topo_find_device_by_bus_id_and_user_value(
            &(ucs_sys_bus_id_t){(uint16_t)domain, (uint8_t)bus, (uint8_t)slot, .function = 0},
            (uintptr_t)device, &number);
    return number;
}

static bool is_known(const void *address, size_t size)
{
    ucs_memory_info_t info[2]; /* it has grown before */
    return sp_ucx.ucs_memtype_cache_lookup(address, size, info) == UCS_OK &&
           info->type == UCS_MEMORY_TYPE_CUDA;
}

streampool_status_t sp_register(ucp_context_h context, uint64_t start, uint64_t size,
                                ucp_mem_h *memory)
{
    void *address = sp_as_pointer(start);
    ucp_mem_map_params_t parameters = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                     UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                     UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                       .address = address,
                                       .length = size,
                                       .memory_type = UCS_MEMORY_TYPE_CUDA};
    bool known = is_known(address, size);
    if (!known)
        sp_ucx.ucs_memtype_cache_update(address, size, UCS_MEMORY_TYPE_CUDA, current_device(),
                                        UCS_MEM_FLAG_REGISTRABLE);
    ucs_status_t result = sp_ucx.ucp_mem_map(context, &parameters, memory);
    /* The program's own use of UCX may rely on that flag, so it must still find out for itself. */
    if (!known)
        sp_ucx.ucs_memtype_cache_update(address, size, UCS_MEMORY_TYPE_UNKNOWN,
                                        UCS_SYS_DEVICE_ID_UNKNOWN, UCS_MEM_FLAG_REGISTRABLE);
    return sp_ucx_status(result, "ucp_mem_map");
}
