/* Tensors that are shared with other processes, by the pool's own IPC. */
#ifndef SP_TORCH_SHARING_HPP
#define SP_TORCH_SHARING_HPP

#include "hooks.h"
#include "relay.hpp"

#include <cstring>

namespace streampool
{

/*
 * The start of our handles. The native allocator takes the first byte for a version that is too
 * new, so a process that has no Receiver refuses the handle.
 */
constexpr std::string_view handle_prefix = "streampool";

inline ShareableHandle share_block(const void *ptr)
{
    streampool_ipc_handle_t token;
    TORCH_CHECK(!streampool_ipc_export(&token, ptr), "streampool: ", streampool_last_error());
    return {0, std::string(handle_prefix).append(token.bytes, sizeof token.bytes)};
}

/* Opens our handles and changes nothing else, so it can be put in at any time. */
class Receiver : public Relay
{
  public:
    using Relay::Relay;

    std::shared_ptr<void> getIpcDevPtr(std::string handle) override
    {
        streampool_ipc_handle_t token;
        if (handle.size() != handle_prefix.size() + sizeof token ||
            handle.rfind(handle_prefix, 0) != 0)
            return Relay::getIpcDevPtr(std::move(handle));
        std::memcpy(&token, &handle[handle_prefix.size()], sizeof token);
        DeviceIndex device = c10::cuda::current_device();
        c10::cuda::set_device(device, true); /* PyTorch may have put off making it current */
        void *ptr = nullptr;
        TORCH_CHECK(!streampool_ipc_import(&ptr, &token), "streampool: ", streampool_last_error());
        return {ptr, [device](void *imported) { close(imported, device); }};
    }

  private:
    static void close(void *ptr, DeviceIndex device)
    {
        c10::cuda::CUDAGuard guard(device);
        if (streampool_ipc_close(ptr))
            TORCH_WARN("streampool cannot close a shared tensor: ", streampool_last_error());
    }
};

} // namespace streampool

#endif
