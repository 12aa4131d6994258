/*
 * A libnvidia-ml.so.1 that knows no device. UCX's CUDA module does not load without one, and does
 * without its answers.
 */
#pragma GCC visibility push(default)
int nvmlInit_v2(void);
int nvmlShutdown(void);
const char *nvmlErrorString(int error);
#pragma GCC visibility pop

enum {
    NVML_ERROR_NOT_SUPPORTED = 3
};

int nvmlInit_v2(void)
{
    return NVML_ERROR_NOT_SUPPORTED;
}

int nvmlShutdown(void)
{
    return NVML_ERROR_NOT_SUPPORTED;
}

const char *nvmlErrorString(int error)
{
    return error ? "not supported by the simulated driver" : "success";
}
