"""Each public C header compiles alone. The C++ ones need CCCL: tests/python compiles them."""

import pytest

from built import ROOT, output

HEADERS = sorted(header.name for header in ROOT.glob("include/streampool/*.h"))
STRICTLY = ["-pedantic", "-Wall", "-Wextra", "-Wundef", "-Werror", f"-I{ROOT}/include"]


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize(("language", "standard"), [("c", "c99"), ("c++", "c++11")])
@pytest.mark.parametrize("sign", ["-U", "-D"], ids=["legacy", "per-thread"])
def test_a_header_compiles_alone_without_cuda(header, language, standard, sign, tmp_path):
    flags = [f"-x{language}", f"-std={standard}", f"{sign}CUDA_API_PER_THREAD_DEFAULT_STREAM"]
    twice = f"#include <streampool/{header}>\n" * 2
    included = tmp_path / "included"
    output("cc", *STRICTLY, *flags, "-fsyntax-only", "-MD", "-MF", included, "-", input=twice)

    # A distribution can put CUDA's headers where the compiler finds them unasked.
    names = {path.rpartition("/")[2] for path in included.read_text().split()}
    assert header in names
    assert not any(name.startswith(("cuda", "driver_types")) for name in names)
