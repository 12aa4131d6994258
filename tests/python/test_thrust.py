"""thrust.hpp and resource.hpp without kernels. tests/gpu/programs.c runs their examples."""

import pytest

from compiled import build_and_run
from streampool import ArenaKind


@pytest.mark.parametrize(
    ("sign", "default"), [("-U", ArenaKind.LEGACY), ("-D", ArenaKind.THREAD)], ids=["-U", "-D"]
)
def test_memory_is_ordered_on_the_stream_that_thrust_runs_on(sign, default, tmp_path):
    output = build_and_run("thrust_user.cpp", tmp_path, f"{sign}CUDA_API_PER_THREAD_DEFAULT_STREAM")
    assert output.splitlines() == [
        f"vector: 512 bytes in kind {ArenaKind.SYNC}",
        f"par: 1024 bytes in kind {default}",
        f"stream 0: 1024 bytes in kind {default}",
        f"moved: 1024 bytes in kind {ArenaKind.STREAM}",
        "at the end:",
        "out of memory",
        "size overflows",
        "invalid argument",
        "invalid argument",
    ]
