"""The CuPy of tests/python/fakes, with NumPy's arrays."""

import runpy
from pathlib import Path

import numpy

globals().update(runpy.run_path(Path(__file__).parents[2] / "python/fakes/cupy.py", None, "cupy"))
asarray = numpy.asarray
ndarray = type("ndarray", (), {})  # Dask asks for the type when it is imported
