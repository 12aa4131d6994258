/*
 * The pool's blocks that PyTorch has, and each device's account.
 *
 * The native allocator can free a tensor while it holds its own lock. So nothing calls the native
 * allocator with the ledger's lock held.
 */
#ifndef SP_TORCH_LEDGER_HPP
#define SP_TORCH_LEDGER_HPP

#include "account.hpp"
#include "memory.hpp"

#include <c10/util/flat_hash_map.h>

#include <map>
#include <optional>
#include <utility>

namespace streampool
{

class Ledger
{
  public:
    struct Added {
        Totals totals;
        bool pool_changed;
    };

    struct Removed {
        Block block;
        Totals totals;
    };

    void open_accounts(size_t devices)
    {
        Lock lock(mutex_);
        accounts_.resize(std::max(devices, accounts_.size()));
    }

    DeviceIndex devices()
    {
        Lock lock(mutex_);
        return static_cast<DeviceIndex>(accounts_.size());
    }

    /* Calls the function with the device's account, and returns its result. */
    template <typename Function> auto with_account(DeviceIndex device, Function function)
    {
        Lock lock(mutex_);
        return std::invoke(function, accounts_.at(device));
    }

    /* Brings the account up to date with the pool. */
    Totals measure(DeviceIndex device)
    {
        return with_account(device, [&](Account &account) {
            account.see_pool(measure_pool(device));
            return account.totals();
        });
    }

    Added add(void *ptr, const Block &block, uint64_t pool_changes)
    {
        return with_account(block.request.device, [&](Account &account) {
            blocks_.emplace(ptr, block);
            account.count(block, 1);
            bool changed = account.is_behind(pool_changes);
            if (changed)
                account.see_pool(measure_pool(block.request.device));
            return Added{account.totals(), changed};
        });
    }

    /* Nothing if no block starts there. */
    std::optional<Removed> remove(void *ptr)
    {
        Lock lock(mutex_);
        auto found = blocks_.find(ptr);
        if (found == blocks_.end())
            return std::nullopt;
        Block block = std::move(found->second);
        blocks_.erase(found);
        Account &account = accounts_[block.request.device];
        account.count(block, -1);
        return Removed{std::move(block), account.totals()};
    }

    /* The request of the block that starts there, if one does. */
    std::optional<Request> find(const void *ptr)
    {
        Lock lock(mutex_);
        auto found = blocks_.find(ptr);
        return found == blocks_.end() ? std::nullopt : std::optional(found->second.request);
    }

    void add_stranger(const void *ptr, CUDAStream stream)
    {
        Lock lock(mutex_);
        std::vector<CUDAStream> &strangers = blocks_.at(ptr).strangers;
        if (std::find(strangers.begin(), strangers.end(), stream) == strangers.end())
            strangers.push_back(stream);
    }

    /* For a block that has been removed, and cannot be freed yet. */
    void postpone(void *ptr, Block block)
    {
        Lock lock(mutex_);
        postponed_.emplace(ptr, std::move(block));
    }

    std::map<void *, Block> take_postponed()
    {
        Lock lock(mutex_);
        return std::exchange(postponed_, {});
    }

    /* The blocks of all devices, by address. */
    std::map<uintptr_t, Block> list_blocks()
    {
        Lock lock(mutex_);
        std::map<uintptr_t, Block> blocks;
        for (const auto &[ptr, block] : blocks_)
            blocks.emplace(reinterpret_cast<uintptr_t>(ptr), block);
        return blocks;
    }

  private:
    std::mutex mutex_; /* guards the rest */
    ska::flat_hash_map<const void *, Block> blocks_;
    std::map<void *, Block> postponed_;
    std::vector<Account> accounts_;
};

} // namespace streampool

#endif
