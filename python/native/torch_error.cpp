/*
 * Throws c10::OutOfMemoryError without PyTorch's headers, so that one build serves its many
 * versions. That class adds nothing to c10::Error, so the loaded PyTorch's own constructor and type
 * information make one.
 */
#include "torch_error.h"

#include <cstdint>
#include <cxxabi.h>
#include <dlfcn.h>
#include <stdexcept>
#include <streampool/status.h>
#include <string>

namespace
{

struct source_location {
    const char *function;
    const char *file;
    std::uint32_t line;
};

using constructor_t = void (*)(void *, source_location, std::string);

constexpr const char *constructor_name =
    "_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
constexpr const char *type_name = "_ZTIN3c1016OutOfMemoryErrorE";

/* Many times the size of a c10::Error, which is a few strings. */
constexpr std::size_t room = 4096;

void destroy(void *error)
{
    static_cast<std::exception *>(error)->~exception();
}

/* Returns if this PyTorch lacks either name. */
void throw_out_of_memory(const std::string &message)
{
    static void *const library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return;
    auto construct = reinterpret_cast<constructor_t>(dlsym(library, constructor_name));
    auto *type = static_cast<std::type_info *>(dlsym(library, type_name));
    if (!construct || !type)
        return;
    void *error = abi::__cxa_allocate_exception(room);
    construct(error, {__func__, __FILE__, __LINE__}, message);
    abi::__cxa_throw(error, type, destroy);
}

} // namespace

void sp_torch_throw_runtime_error()
{
    throw std::runtime_error(std::string("streampool: ") + streampool_last_error());
}

void sp_torch_throw_out_of_memory(size_t size)
{
    /* Some programs look for these first words in any RuntimeError. */
    std::string text = "CUDA out of memory. Tried to allocate " + std::to_string(size) +
                       " bytes. streampool: " + streampool_last_error();
    throw_out_of_memory(text);
    throw std::runtime_error(text);
}
