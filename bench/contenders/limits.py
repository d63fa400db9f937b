"""Builds and loads limits.cpp."""

import ctypes
import os
import subprocess
import tempfile
from ctypes import c_bool, c_int, c_size_t, c_void_p
from pathlib import Path


def load() -> ctypes.CDLL:
    library = Path(tempfile.gettempdir()) / "limits.so"  # The run has a directory of its own.
    if not library.exists():
        flags = ["-std=c++20", "-O3", "-march=native", "-shared", "-fPIC", "-pthread"]
        source, built = Path(__file__).with_suffix(".cpp"), library.with_suffix(f".{os.getpid()}")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", built], check=True)
        built.rename(library)
    native = ctypes.CDLL(str(library))
    native.raw_serve.argtypes = [c_int, c_void_p, c_bool]
    native.raw_pull.argtypes = [c_void_p, c_size_t, *[c_void_p] * 3, c_size_t, c_size_t]
    native.raw_pull.restype = c_bool
    native.raw_copy.argtypes = [c_size_t, *[c_void_p] * 4, c_size_t, c_size_t]
    return native
