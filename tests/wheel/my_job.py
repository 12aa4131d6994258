"""What the README calls my_job.py: a program that knows nothing of streampool."""

import cupy

for count in range(1, 101):
    assert int(cupy.ones(count << 16, "i4").sum()) == count << 16
print("every sum is right")
