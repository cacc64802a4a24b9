"""The stage cache, on stages that count their calls."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis.extra.numpy import array_shapes, arrays, scalar_dtypes
from omnimatte.execution import records
from omnimatte.execution.cache import Cache
from omnimatte.execution.stages import CachePolicy, OnUpdate, Scope, input_stage, stage
from omnimatte.execution.store import Store
from omnimatte.imaging import Array, Box


class CountingJob:
    def __init__(self, directory, numbers, base_digest="", scratch_bytes=10**6, layers=("cache",)):
        self.numbers, self.calls = numbers, Counter()
        store = Store([directory / layer for layer in layers])
        self.cache = Cache(store, Store([directory / "scratch"], scratch_bytes), base_digest, 2)


@input_stage
def get_number(job, index) -> int:
    return job.numbers[index]


@stage("compute_parity", Scope.FRAME, on_update=OnUpdate.KEEP_OTHER_FRAMES)
def compute_parity(job, index) -> Array:
    job.calls["parity", index] += 1
    return np.full(100, get_number(job, index) % 2, np.float32)


@stage("sum_pair", Scope.FRAME, CachePolicy.SCRATCH)
def sum_pair(job, index) -> Array:
    job.calls["pair", index] += 1
    return compute_parity(job, index) + compute_parity(job, index + 1) + 1


@stage("compute_third", Scope.FRAME, store_float16=True)
def compute_third(job, index) -> Array:
    job.calls["third", index] += 1
    return sum_pair(job, index) / 3


def compute_thirds(job):
    return [compute_third(job, index)[0] for index in range(3)]


def test_cache_recomputes_only_dependents_of_a_change(tmp_path):
    expected = compute_thirds(CountingJob(tmp_path, [0, 0, 0, 1]))
    assert expected == np.float16([1 / 3, 1 / 3, 2 / 3]).tolist()
    unchanged = CountingJob(tmp_path, [0, 0, 0, 1])
    assert compute_thirds(unchanged) == expected and not unchanged.calls
    same_parity = CountingJob(tmp_path, [2, 0, 0, 1])
    assert compute_thirds(same_parity) == expected and same_parity.calls == {("parity", 0): 1}
    other_parity = CountingJob(tmp_path, [1, 0, 0, 1])
    assert compute_thirds(other_parity)[0] == expected[2]
    assert set(other_parity.calls) == {("parity", 0), ("pair", 0), ("third", 0)}
    other_engine = CountingJob(tmp_path, [1, 0, 0, 1], base_digest="another engine")
    assert compute_thirds(other_engine) and len(other_engine.calls) == 10


def test_get_valid_digest_computes_nothing(tmp_path):
    compute_thirds(CountingJob(tmp_path, [0, 0, 0, 1]))
    job = CountingJob(tmp_path, [1, 0, 0, 1])
    is_valid = [bool(job.cache.get_valid_digest(job, compute_third.get_key(index))) for index in range(3)]
    assert is_valid == [False, True, True] and not job.calls


def test_dependent_of_pinned_result_is_recomputed_once_unpinned(tmp_path):
    compute_thirds(CountingJob(tmp_path, [0, 0, 0, 0]))
    pinning = CountingJob(tmp_path, [1, 1, 0, 0])
    pinning.cache.updated_indices = frozenset([0])
    assert compute_third(pinning, 0)[0] == np.float16(2 / 3)
    assert compute_third(CountingJob(tmp_path, [1, 1, 0, 0]), 0)[0] == 1


def test_damaged_files_are_recomputed(tmp_path):
    expected = compute_thirds(CountingJob(tmp_path, [1, 1, 0, 1]))
    corruptions = lambda data: data[:-99], lambda data: data[:-99] + b"x" * 99, lambda _: b"\xff" * 30
    for index, corrupt in enumerate(corruptions):
        for path in tmp_path.glob(f"*/*.{index}"):
            path.write_bytes(corrupt(path.read_bytes()))
    assert compute_thirds(CountingJob(tmp_path, [1, 1, 0, 1])) == expected


def test_bit_flip_in_any_byte_leaves_result_correct(tmp_path):
    expected = compute_third(CountingJob(tmp_path, [1, 0]), 0)
    path = tmp_path / "cache" / "compute_third.0"
    intact = path.read_bytes()
    for offset in range(len(intact)):
        path.write_bytes(intact[:offset] + bytes([intact[offset] ^ 1]) + intact[offset + 1 :])
        assert np.array_equal(compute_third(CountingJob(tmp_path, [1, 0]), 0), expected), offset


def test_entry_under_another_file_name_is_recomputed(tmp_path):
    expected = compute_thirds(CountingJob(tmp_path, [0, 0, 1, 1]))
    shutil.copy(tmp_path / "cache" / "compute_third.2", tmp_path / "cache" / "compute_third.0")
    assert compute_thirds(CountingJob(tmp_path, [0, 0, 1, 1])) == expected


def test_stale_files_are_those_of_other_inputs(tmp_path):
    compute_thirds(CountingJob(tmp_path, [0, 0, 0, 0]))
    (tmp_path / "cache" / "damaged.0").write_bytes(b"")
    job = CountingJob(tmp_path, [0, 0, 0])
    assert job.cache.list_stale_files(job) == ["compute_parity.3", "compute_third.2", "damaged.0", "sum_pair.2"]


def test_upper_layer_leaves_lower_layer_unchanged(tmp_path):
    expected = compute_thirds(CountingJob(tmp_path, [0, 0, 0, 1]))
    layered = CountingJob(tmp_path, [1, 0, 0, 1], layers=("upper", "cache"))
    assert compute_thirds(layered) != expected and len(layered.calls) == 3
    lower = CountingJob(tmp_path, [0, 0, 0, 1])
    assert compute_thirds(lower) == expected and not lower.calls


@pytest.mark.parametrize("method", ["open", "replace"])
def test_cache_tolerates_windows_sharing_violations(tmp_path, monkeypatch, method):
    """Windows denies access to a file while an overlapping chunk reads or replaces it."""
    expected = compute_thirds(CountingJob(tmp_path, [0, 0, 0, 1]))
    original, denied = getattr(Path, method), set()

    def deny_first_access(path, *arguments):
        if path not in denied and (method == "replace" or arguments == ("rb",)):
            denied.add(path)
            raise PermissionError(13, "Access is denied")
        return original(path, *arguments)

    monkeypatch.setattr(Path, method, deny_first_access)
    assert compute_thirds(CountingJob(tmp_path, [2, 0, 0, 1])) == expected and denied


def test_threads_share_results_and_scratch_respects_its_limit(tmp_path):
    job = CountingJob(tmp_path, range(21), scratch_bytes=1000)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda index: compute_third(job, index // 4)[0] == np.float16(2 / 3), range(80)))
    assert {count for (name, _), count in job.calls.items() if name != "pair"} == {1}
    assert len(list((tmp_path / "scratch").iterdir())) <= 3


class Record(NamedTuple):
    box: Box
    arrays: dict[int, Array]
    optional: Array | None


@for_all(arrays(scalar_dtypes().filter(lambda dtype: dtype.kind in "biuf"), array_shapes(min_side=0)))
def test_record_round_trips(array):
    packed = records.pack_record(Record(Box(0, np.int64(1), 2, 3), {4: array.T}, None))
    actual, _ = records.unpack_record(packed, Record)
    assert (actual.box, actual.optional, actual.arrays[4].shape) == (Box(0, 1, 2, 3), None, array.T.shape)
    assert (actual.arrays[4].dtype, actual.arrays[4].tobytes()) == (array.dtype, array.T.tobytes())
