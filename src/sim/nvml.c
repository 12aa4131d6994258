/*
 * A libnvidia-ml.so.1 that has no driver behind it. UCX's CUDA module does not load without one.
 * Dask opens it too, and does without its answers only if it gives this reason.
 */
#pragma GCC visibility push(default)
int nvmlInitWithFlags(unsigned flags);
int nvmlInit_v2(void);
int nvmlShutdown(void);
const char *nvmlErrorString(int error);
#pragma GCC visibility pop

enum {
    NVML_ERROR_DRIVER_NOT_LOADED = 9
};

int nvmlInitWithFlags(unsigned flags)
{
    (void)flags;
    return NVML_ERROR_DRIVER_NOT_LOADED;
}

int nvmlInit_v2(void)
{
    return NVML_ERROR_DRIVER_NOT_LOADED;
}

int nvmlShutdown(void)
{
    return NVML_ERROR_DRIVER_NOT_LOADED;
}

const char *nvmlErrorString(int error)
{
    return error ? "not supported by the simulated driver" : "success";
}
