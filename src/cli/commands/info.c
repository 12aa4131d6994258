/* streampool info */
#include "base/meta.h"
#include "base/option.h"
#include "cli/commands/commands.h"
#include "cli/support/complain.h"
#include "config.h"
#include "driver/driver.h"
#include "peer/ucx/describe.h"
#include "store/backing.h"

#include <dlfcn.h>
#include <stdio.h>
#include <streampool/streampool.h>
#include <string.h>

static void print_cuda_version(const char *label, int version)
{
    printf("  %-14s%d.%d\n", label, version / 1000, version % 1000 / 10);
}

static void print_build(void)
{
    printf("Build\n  version       %s\n  compiler      %s\n", streampool_version(), __VERSION__);
    print_cuda_version("CUDA headers", CUDA_VERSION);
    printf("  metadata      %s\n", sp_meta_allocator());
}

static void print_driver(void)
{
    puts("\nDriver");
    const sp_driver_t *driver = sp_driver_open();
    if (!driver) {
        printf("  none: %s\n", streampool_last_error());
        return;
    }
    Dl_info info;
    if (dladdr((void *)driver->init, &info))
        printf("  file          %s\n", info.dli_fname);
    printf("  kind          %s\n", sp_driver_is_simulated() ? "simulated" : "real");
    int version = 0;
    if (driver->version(&version) == CUDA_SUCCESS)
        print_cuda_version("CUDA", version);
}

static void print_device(CUdevice device, const char *name, uint64_t bytes)
{
    sp_paging_t paging = sp_paged_probe(device);
    const char *why_plain = sp_backing_why_plain(&paging);
    printf("  %-14d%s, %s\n  %-14sbacking: %s%s\n", device, name, SP_SIZE(bytes), "",
           why_plain ? "plain, since " : "pages", why_plain ? why_plain : "");
}

static void print_devices(void)
{
    puts("\nDevices");
    const sp_driver_t *driver = sp_driver_start();
    int count = 0;
    if (!driver || sp_driver_status(driver->device_count(&count), "cuDeviceGetCount"))
        printf("  none: %s\n", sp_driver_open() ? streampool_last_error() : "there is no driver");
    for (CUdevice device = 0; device < count; device++) {
        char name[256];
        size_t bytes = 0;
        if (sp_driver_status(driver->device_name(name, sizeof name, device), "cuDeviceGetName") ||
            sp_driver_status(driver->device_memory(&bytes, device), "cuDeviceTotalMem"))
            printf("  %-14d%s\n", device, streampool_last_error());
        else
            print_device(device, name, bytes);
    }
}

static void print_peers(void)
{
    puts("\nPeers");
#ifdef HAVE_UCX
    sp_ucx_description_t ucx;
    if (sp_ucx_describe(&ucx)) {
        printf("  none: %s\n", streampool_last_error());
        return;
    }
    printf("  UCX           %u.%u.%u, %s\n  transports    %s\n  CUDA IPC      %s%s\n", ucx.major,
           ucx.minor, ucx.release, ucx.file, ucx.transports, ucx.missing_ipc ? "no: " : "yes",
           ucx.missing_ipc ? ucx.missing_ipc : "");
#else
    puts("  none: " CLI_WITHOUT_UCX);
#endif
}

static void print_options(void)
{
    puts("\nOptions");
    for (sp_option_id_t id = 0; id < SP_OPTION_COUNT; id++) {
        const sp_option_t *option = sp_option_describe(id);
        char text[STREAMPOOL_OPTION_VALUE_MAX];
        sp_option_text(id, text);
        const char *hidden = *text ? "set" : "unset";
        printf("  %-28s%s", option->variable, option->type == SP_TYPE_SECRET ? hidden : text);
        bool is_size = option->type == SP_TYPE_SIZE || option->type == SP_TYPE_LIMIT ||
                       option->type == SP_TYPE_THRESHOLD;
        uint64_t bytes = is_size ? sp_option_bytes(id, 0) : 0;
        if (strcmp(text, option->fallback) == 0)
            printf(" (default)");
        else if (bytes && bytes != SP_SIZE_UNLIMITED)
            printf(" (%llu bytes)", (unsigned long long)bytes);
        putchar('\n');
    }
}

static int info(const cli_arguments_t *arguments)
{
    (void)arguments;
    print_build();
    print_driver();
    print_devices();
    print_peers();
    print_options();
    return CLI_OK;
}

const cli_command_t cli_info = {
    .name = "info",
    .summary = "Show the build, the driver, the devices, UCX's transports and every option's value",
    .run = info,
};
