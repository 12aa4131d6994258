"""Dask workers on the pool, with ordered streams and transfers from GPU to GPU.

    LocalCluster(protocol="streampool", preload=["streampool.dask"], threads_per_worker=4)

The preload adds the plug-in. The protocol is found through an entry point, and needs neither.
"""

from distributed import Worker

from streampool.dask.plugin import Plugin

__all__ = ["Plugin", "dask_setup"]


async def dask_setup(server: object) -> None:
    """Dask calls this in a process that has `--preload streampool.dask`."""
    if isinstance(server, Worker):
        await server.plugin_add(Plugin(), catch_errors=False)
