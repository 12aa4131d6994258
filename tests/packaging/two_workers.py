"""One Dask worker makes a device buffer and another reads it. It needs only the extra `dask`."""

from distributed import Client, LocalCluster

import streampool

DATA_SIZE = 8 << 20


def pattern():
    return bytes(range(256)) * (DATA_SIZE // 256)


def make():
    return streampool.DeviceBuffer.from_host(pattern())


def check(buffer):
    return buffer.to_host() == pattern()


def received(dask_worker):
    metrics = dask_worker.metrics["streampool"](dask_worker)
    return metrics["received_rendezvous_bytes"] - metrics["received_without_ipc_bytes"]


if __name__ == "__main__":
    cluster = LocalCluster(
        protocol="streampool",
        preload=["streampool.dask"],
        n_workers=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )
    with cluster, Client(cluster) as client:
        first, second = client.nthreads()
        assert first.startswith("streampool://")
        buffer = client.submit(make, workers=[first])
        assert client.submit(check, buffer, workers=[second]).result(timeout=120)
        mebibytes = client.run(received)[second] >> 20
        print(f"every byte arrived, and {mebibytes} MiB came through CUDA IPC")
