"""The core's stress program, built from source under each sanitizer."""

import subprocess
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("sanitizers", ["thread", "address,undefined"])
def test_racing_operations_leave_the_sanitizer_silent(sanitizers, tmp_path):
    flags = f"-O1 -g -fsanitize={sanitizers} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
    source = Path(__file__).parent / "stress"
    subprocess.run(
        ["cmake", "-S", source, "-B", tmp_path, f"-DCMAKE_CXX_FLAGS={flags}"], check=True
    )
    subprocess.run(["cmake", "--build", tmp_path, "--parallel", "2"], check=True)

    # Older sanitizer runtimes cannot place their shadow memory under a new kernel's randomisation.
    command = ["setarch", "--addr-no-randomize", tmp_path / "stress", "10"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.count("pulled") == 2
