"""Python processes that share a device."""

import pytest

import driver

GIVER = """
import subprocess, sys, streampool
streampool.configure(idle_time="never")
size = 48 << 30
for _ in range(3):
    streampool.DeviceBuffer(size)
assert streampool.stats().reserved_bytes >= size
taker = f"import streampool; streampool.DeviceBuffer({size})"
subprocess.run([sys.executable, "-c", taker], check=True)
print(streampool.stats().reserved_bytes)
"""


@pytest.mark.skipif(not driver.SIMULATED, reason="bench/handover.py does this on a GPU")
def test_idle_memory_goes_to_a_process_that_needs_it(tmp_path):
    assert driver.python(GIVER, SP_SIM_MACHINE=str(tmp_path / "machine")) == "0\n"
