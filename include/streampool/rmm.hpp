/*
 * The pool as an RMM memory resource. It needs the headers of RMM 26.06 or later; the library
 * itself does not.
 *
 *     rmm::mr::set_current_device_resource(streampool::memory_resource{});
 */
#ifndef STREAMPOOL_RMM_HPP
#define STREAMPOOL_RMM_HPP

#include <rmm/error.hpp>
#include <streampool/resource.hpp>

namespace streampool
{
namespace detail
{

[[noreturn]] inline void throw_as_rmm(streampool_status_t status, const char *message)
{
    if (is_out_of_memory(status))
        throw rmm::out_of_memory(message);
    throw rmm::bad_alloc(message);
}

} // namespace detail

/* As device_resource, but throws RMM's exceptions, which make cuDF spill and retry. */
using memory_resource = basic_resource<detail::throw_as_rmm>;

} // namespace streampool

#endif
