#ifndef SP_NATIVE_TORCH_ERROR_H
#define SP_NATIVE_TORCH_ERROR_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each throws the C++ exception that PyTorch turns into the Python one, with the last error. */
__attribute__((noreturn)) void sp_torch_throw_runtime_error(void);
__attribute__((noreturn)) void sp_torch_throw_out_of_memory(size_t size);

#ifdef __cplusplus
}
#endif

#endif
