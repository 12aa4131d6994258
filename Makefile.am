ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE $(ASSERTIONS) -I$(srcdir)/include -I$(srcdir)/src -I$(srcdir)/tests \
	$(CUDA_CPPFLAGS) $(JEMALLOC_CPPFLAGS) $(UCX_CPPFLAGS) $(CRYPTO_CFLAGS) $(CMOCKA_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -fno-plt -Wall -Wextra -Wshadow -Wconversion \
	-Wstrict-prototypes -Wmissing-prototypes -Wvla $(WERROR)

# Our libraries have thread-exit hooks, so they are never unloaded. Calls within one stay within it.
library_flags = -Wl,-z,nodelete -Wl,-Bsymbolic-functions

# libtool's CURRENT:REVISION:AGE. A release that only adds functions raises the first and the last,
# which keeps the libraries' names at .so.0.
version_info = 1:0:1

EXTRA_DIST = src/libstreampool.map src/libstreampool-peer.map
CLEANFILES =
noinst_PROGRAMS =

# ---- libstreampool ----

pkginclude_HEADERS = \
	include/streampool/capture.h include/streampool/host.h include/streampool/ipc.h \
	include/streampool/options.h include/streampool/resource.hpp include/streampool/rmm.hpp \
	include/streampool/stats.h include/streampool/status.h include/streampool/streampool.h \
	include/streampool/thrust.hpp
pkgconfig_DATA = streampool.pc
cmakedir = $(libdir)/cmake/$(PACKAGE)
cmake_DATA = cmake/streampool-config.cmake cmake/streampool-config-version.cmake

# The tests link this too, to reach the insides.
noinst_LTLIBRARIES = libcore.la
libcore_la_SOURCES = \
	src/base/assert.c src/base/assert.h src/base/lock.h \
	src/base/background.c src/base/background.h src/base/biased_lock.c \
	src/base/biased_lock.h src/base/clock.h src/base/compiler.h src/base/error.c \
	src/base/error.h src/base/fork.h src/base/list.h src/base/log.c src/base/log.h \
	src/base/meta.c src/base/meta.h src/base/option.c src/base/option.h src/base/size.c \
	src/base/size.h src/base/spinlock.c src/base/spinlock.h src/base/suggest.c \
	src/base/suggest.h src/base/threads.c src/base/threads.h src/base/version.c \
	src/range/cache.c src/range/cache.h src/range/heap.c src/range/heap.h src/range/map.c \
	src/range/map.h src/range/range.h src/range/row.c src/range/row.h src/range/stock.c \
	src/range/stock.h src/range/tier.c src/range/tier.h \
	src/driver/async.h src/driver/context.c src/driver/context.h src/driver/dlsym.h src/driver/driver.c \
	src/driver/driver.h src/driver/graph.c src/driver/graph.h \
	src/driver/sanitizer.c src/driver/sanitizer.h \
	src/trace/file.c src/trace/file.h src/trace/format.h src/trace/operation.h \
	src/trace/line.c src/trace/line.h \
	src/trace/step.c src/trace/step.h src/trace/trace.c src/trace/trace.h src/trace/writer.c \
	src/trace/writer.h \
	src/store/backing.c src/store/backing.h src/store/paged.c src/store/paged.h \
	src/store/plain.c src/store/plain.h src/store/nvtx.c src/store/nvtx.h \
	src/store/heaps.c src/store/heaps.h \
	src/store/regions.c src/store/regions.h src/store/scrutiny.c src/store/scrutiny.h \
	src/neighbour/circle.c src/neighbour/circle.h src/neighbour/listener.c \
	src/neighbour/listener.h src/neighbour/plea.c src/neighbour/plea.h \
	src/neighbour/protocol.h src/neighbour/socket.c src/neighbour/socket.h \
	src/pool/pool.h src/pool/private.h \
	src/pool/ledger/allowance.c src/pool/ledger/allowance.h \
	src/pool/ledger/ceiling.c src/pool/ledger/ceiling.h \
	src/pool/ledger/gap.c src/pool/ledger/gap.h \
	src/pool/ledger/quarantine.c src/pool/ledger/quarantine.h \
	src/pool/ledger/patience.c src/pool/ledger/patience.h \
	src/pool/ledger/cut.c src/pool/ledger/cut.h src/pool/ledger/pages.c src/pool/ledger/pages.h \
	src/pool/ledger/quiet.c src/pool/ledger/quiet.h src/pool/ledger/site.c src/pool/ledger/site.h \
	src/pool/ledger/ancestry.c src/pool/ledger/ancestry.h src/pool/ledger/announcement.c \
	src/pool/ledger/announcement.h src/pool/ledger/arena.c src/pool/ledger/arena.h \
	src/pool/ledger/audit.c src/pool/ledger/audit.h src/pool/ledger/batch.c \
	src/pool/ledger/batch.h src/pool/ledger/budget.c src/pool/ledger/budget.h \
	src/pool/ledger/capture.c src/pool/ledger/capture.h src/pool/ledger/deferred.c \
	src/pool/ledger/deferred.h src/pool/ledger/keeper.c src/pool/ledger/keeper.h \
	src/pool/ledger/label.h src/pool/ledger/life.h src/pool/ledger/origin.h \
	src/pool/ledger/parcel.c src/pool/ledger/parcel.h src/pool/ledger/place.c \
	src/pool/ledger/place.h src/pool/ledger/registry.c src/pool/ledger/registry.h \
	src/pool/ledger/reserve.c src/pool/ledger/reserve.h src/pool/ledger/slab.c \
	src/pool/ledger/slab.h src/pool/ledger/stats.c src/pool/ledger/stats.h \
	src/pool/ledger/sweep.c src/pool/ledger/sweep.h src/pool/ledger/types.h \
	src/pool/ledger/totals.c src/pool/ledger/totals.h src/pool/ledger/use.c src/pool/ledger/use.h \
	src/pool/context/block.c src/pool/context/block.h src/pool/context/door.c \
	src/pool/context/door.h src/pool/context/event.c src/pool/context/event.h \
	src/pool/context/follow.c src/pool/context/gate.c src/pool/context/gate.h \
	src/pool/context/open.c src/pool/context/open.h src/pool/context/scrap.c \
	src/pool/context/scrap.h src/pool/context/wait.c src/pool/context/wait.h \
	src/pool/context/witness.c src/pool/context/witness.h src/pool/context/lull.c \
	src/pool/context/retire.c src/pool/context/retire.h \
	src/pool/order/defer.c src/pool/order/defer.h src/pool/order/fence.c \
	src/pool/order/fence.h src/pool/order/loan.c src/pool/order/loan.h \
	src/pool/order/thread.h src/pool/order/watch.c src/pool/order/watch.h \
	src/pool/growth/grow.c src/pool/growth/grow.h src/pool/growth/idle.c \
	src/pool/growth/idle.h src/pool/growth/mark.c src/pool/growth/commit.c src/pool/growth/commit.h \
	src/pool/growth/reclaim.c src/pool/growth/reclaim.h src/pool/growth/refill.c \
	src/pool/growth/refill.h src/pool/growth/shortage.c src/pool/growth/shortage.h \
	src/pool/growth/overflow.c src/pool/growth/overflow.h \
	src/pool/growth/shrink.c src/pool/growth/shrink.h \
	src/pool/growth/give.c src/pool/growth/give.h src/pool/growth/neighbours.c \
	src/pool/growth/neighbours.h src/pool/growth/report.c src/pool/growth/report.h \
	src/pool/growth/surplus.c src/pool/growth/surplus.h \
	src/pool/api/bind.c src/pool/api/bind.h src/pool/api/capture.c src/pool/api/graph.c \
	src/pool/api/graph.h src/pool/api/expose.c src/pool/api/expose.h src/pool/api/hold.c \
	src/pool/api/ptsz.h src/pool/api/recipient.c src/pool/api/stats.c \
	src/pool/api/summary.c src/pool/api/tagged.c src/pool/api/trim.c src/pool/api/use.c \
	src/ipc/export.c src/ipc/import.c src/ipc/ipc.h src/ipc/chunks.h src/ipc/fetch.c \
	src/ipc/serve.c \
	src/host/host.c src/host/host.h src/host/layout.c src/host/layout.h src/host/state.c \
	src/host/state.h src/host/pending.c src/host/pending.h src/host/excess.c \
	src/host/excess.h
libcore_la_LIBADD = libfast.la $(JEMALLOC_LIBS)

# The files that hold the fast path, and that of explicit streams.
noinst_LTLIBRARIES += libfast.la
libfast_la_SOURCES = src/pool/api/alloc.c src/pool/api/free.c src/pool/order/thread.c
libfast_la_CFLAGS = $(AM_CFLAGS) $(FAST_TLS_CFLAGS)

lib_LTLIBRARIES = libstreampool.la
libstreampool_la_SOURCES =
libstreampool_la_LIBADD = libcore.la
libstreampool_la_LDFLAGS = $(library_flags) -version-info $(version_info) \
	-Wl,--version-script=$(srcdir)/src/libstreampool.map
EXTRA_libstreampool_la_DEPENDENCIES = src/libstreampool.map

# ---- libstreampool-preload ----

lib_LTLIBRARIES += libstreampool-preload.la
libstreampool_preload_la_SOURCES = \
	src/preload/captures.c src/preload/captures.h src/preload/contexts.c \
	src/preload/copies.c src/preload/copies.h src/preload/dlsym.c src/preload/hooks.c \
	src/preload/hooks.h src/preload/identity.c src/preload/memory.c src/preload/memory.h \
	src/preload/pinned.c src/preload/pressure.c src/preload/tally.c src/preload/tally.h \
	src/preload/async.c src/preload/async.h src/preload/meter.c src/preload/meter.h \
	src/preload/standins.c src/preload/standins.h \
	src/preload/hooked.h src/preload/memops.c src/preload/memops.h \
	src/preload/exit.c src/preload/exit.h src/preload/ucx.c src/preload/ucx.h
libstreampool_preload_la_LIBADD = libstreampool.la
libstreampool_preload_la_LDFLAGS = $(library_flags) -avoid-version -Wl,-rpath,'$$ORIGIN'

# ---- libstreampool-peer ----

if HAVE_UCX
pkginclude_HEADERS += include/streampool/peer.h
pkgconfig_DATA += streampool-peer.pc

# The tests link this too.
noinst_LTLIBRARIES += libpeer.la
libpeer_la_SOURCES = \
	src/peer/loop/engine.c src/peer/loop/engine.h src/peer/loop/request.c \
	src/peer/loop/request.h src/peer/net/address.c src/peer/net/address.h \
	src/peer/net/socket.c src/peer/net/socket.h src/peer/net/wire.h src/peer/ucx/describe.h \
	src/peer/ucx/fabric.c src/peer/ucx/fabric.h src/peer/ucx/ucx.c src/peer/ucx/ucx.h \
	src/peer/memory/buffer.c src/peer/memory/buffer.h src/peer/memory/copy.c \
	src/peer/memory/copy.h src/peer/memory/order.c src/peer/memory/order.h \
	src/peer/memory/region.c src/peer/memory/region.h src/peer/memory/remote.c \
	src/peer/memory/remote.h src/peer/message/channel.c src/peer/message/channel.h \
	src/peer/message/count.c src/peer/message/count.h src/peer/message/receive.c \
	src/peer/message/receive.h src/peer/message/route.c src/peer/message/route.h \
	src/peer/message/send.c src/peer/message/send.h src/peer/message/threshold.c \
	src/peer/message/threshold.h src/peer/message/transfer.c src/peer/message/transfer.h \
	src/peer/connection/handshake.c src/peer/connection/handshake.h \
	src/peer/connection/library.c src/peer/connection/listener.c \
	src/peer/connection/listener.h src/peer/connection/traffic.c \
	src/peer/connection/traffic.h
libpeer_la_LIBADD = $(CRYPTO_LIBS)

lib_LTLIBRARIES += libstreampool-peer.la
libstreampool_peer_la_SOURCES =
libstreampool_peer_la_LIBADD = libpeer.la libstreampool.la
libstreampool_peer_la_LDFLAGS = $(library_flags) -version-info $(version_info) \
	-Wl,--version-script=$(srcdir)/src/libstreampool-peer.map -Wl,-rpath,'$$ORIGIN'
EXTRA_libstreampool_peer_la_DEPENDENCIES = src/libstreampool-peer.map
endif

# ---- The simulated driver, in a folder of its own so that nothing finds it by accident ----

simdir = $(pkglibdir)/sim
sim_LTLIBRARIES = sim/libnvidia-ml.la sim/libcuda.la
sim_libcuda_la_SOURCES = \
	src/sim/call.c src/sim/capture.c src/sim/checker.c src/sim/context.c src/sim/event.c \
	src/sim/internal.h src/sim/ipc.c src/sim/memory.c src/sim/pointer.c src/sim/queue.c \
	src/sim/resolver.c src/sim/sim.h src/sim/stream.c src/sim/transfer.c \
	src/sim/addresses.c src/sim/machine.c src/sim/mempool.c \
	src/sim/chunk.c src/sim/mapping.c src/sim/graph.c src/sim/green.c src/sim/unsupported.c src/sim/vclock.c
sim_libnvidia_ml_la_SOURCES = src/sim/nvml.c
sim_libnvidia_ml_la_LDFLAGS = $(library_flags) -version-info 1:0:0

# It brings the other along, for UCX to find.
sim_libcuda_la_LDFLAGS = $(sim_libnvidia_ml_la_LDFLAGS) -Wl,-rpath,'$$ORIGIN' \
	-Wl,--push-state,--no-as-needed,sim/.libs/libnvidia-ml.so,--pop-state
EXTRA_sim_libcuda_la_DEPENDENCIES = sim/libnvidia-ml.la

# ---- The manual and the licences ----

dist_doc_DATA = LICENSE LICENSE.jemalloc README.md CHANGELOG.md
manualdir = $(docdir)/docs
manual_DATA = $(wildcard $(srcdir)/docs/*.md $(srcdir)/docs/*.png)

# ---- Uninstalling also removes Python's cache of the start-up files, and our empty folders ----

uninstall-hook:
	rm -rf '$(DESTDIR)$(startupdir)/__pycache__'
	for folder in '$(simdir)' '$(startupdir)' '$(pkglibdir)' '$(cmakedir)' '$(pkgincludedir)' \
		'$(manualdir)' '$(docdir)'; do rmdir "$(DESTDIR)$$folder" 2>/dev/null || true; done

# ---- Programs that use CUDA ----

# The simulated driver serves as the stub to link. They get no path to it, so at run time they use
# the real driver unless told otherwise.
link_driver = -Lsim/.libs -l:libcuda.so.1

nvcc = $(AM_V_GEN)$(MKDIR_P) $(@D) && $(or $(NVCC),nvcc) $(NVCC_LDFLAGS) -o $@
nvcc_streampool = -I$(srcdir)/include -L.libs -lstreampool

.PHONY: bench-preload check-gpu gpu-programs

include src/trace/local.am
include src/cli/local.am
include bench/local.am
include examples/local.am
include man/local.am
include tests/local.am
include dist.am
