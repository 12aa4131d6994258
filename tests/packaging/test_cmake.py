"""find_package(streampool) answers rightly for versions and components.

tests/packaging/examples builds programs with it.
"""

import pytest

from built import ROOT, output


def find(folder, request, version="0.4.2", have_ucx="yes"):
    """The targets that the request gives in an install like this, or None if it is not found."""
    package = folder / "lib/cmake/streampool"
    package.mkdir(parents=True)
    values = {"PACKAGE_VERSION": version, "have_ucx": have_ucx}
    values |= {"libdir": "/elsewhere/lib", "includedir": "/elsewhere/include"}
    for template in ROOT.glob("cmake/*.in"):
        text = template.read_text()
        for name, value in values.items():
            text = text.replace(f"@{name}@", value)
        (package / template.stem).write_text(text)
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.21)
        project(user NONE)
        find_package(streampool {request} QUIET PATHS {folder} NO_DEFAULT_PATH)
        get_directory_property(targets IMPORTED_TARGETS)
        file(WRITE answer "${{streampool_FOUND}};${{targets}}")
    """)
    output("cmake", "-S", folder, "-B", folder / "build")
    found, *targets = (folder / "answer").read_text().split(";")
    return set(targets) if found == "1" else None


@pytest.mark.parametrize(
    ("version", "accepted", "refused"),
    [
        ("0.4.2", ["", "0.1", "0.4.1", "0.4.2 EXACT"], ["0.5", "0.4.3", "1", "0.4.1 EXACT"]),
        ("0.4.2", ["0.1...0.5", "0.1...0.4.2"], ["0.1...<0.4.2", "0.5...0.6"]),
        ("2.1.0", ["2", "2.0", "2.1"], ["1.9", "2.2"]),
    ],
)
def test_versions(version, accepted, refused, tmp_path):
    requests = enumerate(accepted + refused)
    assert [each for i, each in requests if find(tmp_path / str(i), each, version)] == accepted


@pytest.mark.parametrize(
    ("have_ucx", "components", "targets"),
    [
        ("yes", "COMPONENTS peer", {"streampool::streampool", "streampool::peer"}),
        ("no", "OPTIONAL_COMPONENTS peer", {"streampool::streampool"}),
        ("no", "COMPONENTS peer", None),
        ("yes", "COMPONENTS pear", None),
    ],
)
def test_components(have_ucx, components, targets, tmp_path):
    assert find(tmp_path, components, have_ucx=have_ucx) == targets
