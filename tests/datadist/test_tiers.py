"""The seven batched copies, and the stream that orders them."""

import ctypes
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from datadist import Status, tiers
from datadist.tiers import DiskAddress, Stream
from tests.datadist.sides import PATIENCE, refused

SIZE = 4096
MEMORY_COPIES = [
    tiers.copy_host_to_host,
    tiers.copy_host_to_device,
    tiers.copy_device_to_host,
    tiers.copy_device_to_device,
]


def blocks(count, size=SIZE, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, size), dtype=np.uint8)


def at(array):
    return array.ctypes.data


@pytest.fixture
def stream():
    with Stream() as made:
        yield made


@pytest.fixture
def disk(tmp_path, cleanup):
    return cleanup.enter_context((tmp_path / "tier").open("w+b")).fileno()


@pytest.mark.parametrize("copy", MEMORY_COPIES)
@pytest.mark.parametrize(("count", "size"), [(0, 16), (3, 16), (600, 4112)])
def test_a_memory_copy_fills_exactly_its_destinations(stream, copy, count, size):
    source, target = blocks(count + 1, size), blocks(2 * count + 1, size, seed=1)
    expected = target.copy()
    slots = np.random.default_rng(2).permutation(2 * count)[:count]
    expected[slots] = source[:count]

    copy([(at(target[slot]), at(source[i])) for i, slot in enumerate(slots)], size, stream).wait(
        PATIENCE
    )

    assert np.array_equal(target, expected)


@pytest.mark.parametrize("offset", [1, 17, 63])
def test_a_large_host_copy_needs_no_alignment(stream, offset):
    source, target = blocks(1, 3 << 20)[0], np.zeros(3 << 20, np.uint8)
    size = (2 << 20) + 5

    tiers.copy_host_to_host([(at(target) + offset, at(source) + 3)], size, stream).wait(PATIENCE)

    assert np.array_equal(
        target, np.pad(source[3 : 3 + size], (offset, len(target) - size - offset))
    )


def through_every_tier(fd, size=SIZE):
    """Each copy reads what the one before it wrote, and nobody waits in between."""
    device, host, back, restored = (
        blocks(5, size),
        *(np.zeros((5, size), np.uint8) for _ in range(3)),
    )
    first, second = ([DiskAddress(fd, (2 * i + half) * size) for i in range(5)] for half in (0, 1))
    with Stream() as stream:
        tiers.copy_device_to_host(
            [(at(h), at(d)) for h, d in zip(host, device, strict=True)], size, stream
        )
        tiers.copy_host_to_disk(list(zip(first, map(at, host), strict=True)), size, stream)
        tiers.copy_disk_to_disk(list(zip(second[::-1], first, strict=True)), size, stream)
        tiers.copy_disk_to_host(list(zip(map(at, back), second, strict=True)), size, stream)
        tiers.copy_host_to_device([(at(restored), at(back))], 5 * size, stream)
        stream.synchronize(PATIENCE)
    assert np.array_equal(restored, device[::-1])
    assert os.lseek(fd, 0, os.SEEK_CUR) == 0


@pytest.mark.parametrize("size", [16, SIZE, (4 << 20) + 16])
def test_copies_on_a_stream_run_in_order(disk, size):
    through_every_tier(disk, size)


def through_a_flaky_disk(library):
    through_every_tier(os.memfd_create("tier"))
    # Twenty transfers, of five pieces and as many interruptions each.
    assert ctypes.CDLL(library).flaky_calls() == 200


def test_short_counts_and_interruptions_are_resumed(tmp_path):
    library = tmp_path / "flaky_disk.so"
    source = Path(__file__).with_name("flaky_disk.cpp")
    subprocess.run(["c++", "-std=c++20", "-shared", "-fPIC", source, "-o", library], check=True)
    program = f"from {__name__} import *; through_a_flaky_disk({str(library)!r})"

    run = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"LD_PRELOAD": str(library)},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )

    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize(("to", "start"), [(100, 0), (0, 100)])
def test_a_disk_copy_may_overlap_itself(stream, disk, to, start):
    data, size = blocks(1, 10 << 20).tobytes(), 9 << 20
    os.pwrite(disk, data, 0)

    tiers.copy_disk_to_disk([((disk, to), (disk, start))], size, stream).wait(PATIENCE)

    assert os.pread(disk, size, to) == data[start : start + size]


def test_the_end_of_a_file_fails_its_task_and_skips_the_rest(stream, disk):
    data, target = blocks(2), np.zeros((3, SIZE), np.uint8)
    os.pwrite(disk, data.tobytes()[: SIZE + 1000], 0)
    tasks = [
        (at(row), (disk, position)) for row, position in zip(target, (0, SIZE, 0), strict=True)
    ]

    with refused(Status.LLM_KV_CACHE_NOT_EXIST, "task 1 of 3: .* position 5096: end of file"):
        tiers.copy_disk_to_host(tasks, SIZE, stream).wait(PATIENCE)

    assert np.array_equal(target[0], data[0])
    assert not target[2].any()


def test_a_full_disk_is_reported(stream):
    source = blocks(1)
    with Path("/dev/full").open("wb") as full, refused(Status.LLM_OUT_OF_MEMORY, "No space left"):
        tiers.copy_host_to_disk([((full.fileno(), 0), at(source))], SIZE, stream).wait(PATIENCE)


def write_past_the_limit(_, path):
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    source = blocks(1)
    with path.open("wb") as file, Stream() as stream:
        tiers.copy_host_to_disk([((file.fileno(), 0), at(source))], SIZE, stream).wait(PATIENCE)


def test_a_disk_that_fills_up_halfway_is_reported(remote, tmp_path):
    with refused(Status.LLM_OUT_OF_MEMORY, "position 1000"):
        remote(object).run(write_past_the_limit, tmp_path / "tier")


def test_a_failure_stops_the_stream_until_it_is_reported(stream, disk):
    host, device = blocks(1), np.zeros((1, SIZE), np.uint8)
    tiers.copy_disk_to_host([(at(host), (disk, 0))], SIZE, stream)
    chained = tiers.copy_host_to_device([(at(device), at(host))], SIZE, stream)

    with refused(Status.LLM_KV_CACHE_NOT_EXIST, "skipped after an earlier failure"):
        chained.wait(PATIENCE)
    with refused(Status.LLM_KV_CACHE_NOT_EXIST, "^[A-Z_]+: task 0 of 1"):
        stream.synchronize(PATIENCE)
    assert not device.any()

    again = tiers.copy_host_to_device([(at(device), at(host))], SIZE, stream)
    stream.synchronize(PATIENCE)
    assert again.done()
    assert np.array_equal(device, host)


def test_a_wait_has_a_deadline_and_cancels_nothing(stream):
    source, target = blocks(1, 16 << 20), np.zeros((1, 16 << 20), np.uint8)
    copying = tiers.copy_host_to_host([(at(target), at(source))] * 100, source.size, stream)

    with refused(Status.LLM_WAIT_PROCESS_TIMEOUT):
        copying.wait(1e-6)

    stream.close()
    assert copying.done()
    assert np.array_equal(target, source)
    with refused(Status.LLM_ENGINE_FINALIZED):
        tiers.copy_host_to_host([], 1, stream)


@pytest.mark.parametrize("copy", MEMORY_COPIES[1:])
def test_a_device_copy_works_in_units_of_16(stream, copy):
    memory = blocks(2)

    with refused(Status.LLM_PARAM_INVALID, "multiple of 16.*1000"):
        copy([(at(memory[0]), at(memory[1]))], 1000, stream)
    with refused(Status.LLM_PARAM_INVALID, "addresses .* multiples of 16"):
        copy([(at(memory[0]) + 8, at(memory[1]))], 16, stream)


@pytest.mark.parametrize(
    ("task", "size", "cause"),
    [
        (lambda good: (0, (0, 0)), 16, "not host memory"),
        (lambda good: (good, (0, 0)), 1 << 60, "not host memory"),
        (lambda good: (good, (0, 0)), 0, "num_bytes"),
        (lambda good: (good, (-1, 0)), 16, "no disk address"),
        (lambda good: (good, (0, -1)), 16, "no disk address"),
        (lambda good: (good, (0, (1 << 63) - 8)), 16, "no disk address"),
        (lambda good: ((0, 0), good), 16, r"\(destination, source\) pairs"),
    ],
)
def test_bad_tasks_are_refused_before_anything_is_queued(stream, task, size, cause):
    memory = blocks(1)

    with refused(Status.LLM_PARAM_INVALID, cause):
        tiers.copy_disk_to_host([task(at(memory))], size, stream)

    stream.synchronize(PATIENCE)
