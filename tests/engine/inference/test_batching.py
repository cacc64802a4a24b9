import threading
from pathlib import Path

import numpy as np
import pytest
from omnimatte import DeviceError
from omnimatte.inference.batching import Batcher, OutOfMemoryError
from omnimatte.inference.config import CONFIG
from omnimatte.inference.runtime import MODELS_DIRECTORY, Device, Network
from omnimatte.inference.validation import make_test_feeds

FUSION = Network(MODELS_DIRECTORY / "fusion.onnx", Device.cpu)


class MockGpu:
    """Runs a real `network` once `ready` is set, records each batch size, and has memory for `capacity` images."""

    def __init__(self, network, capacity=100):
        self.network, self.capacity, self.takes_batches = network, capacity, network.takes_batches
        self.batch_sizes = []
        self.started, self.ready = threading.Event(), threading.Event()
        self.ready.set()

    def run_session(self, feeds, fetch):
        self.started.set()
        self.ready.wait()
        first_feed = next(iter(feeds.values()))
        self.batch_sizes.append(len(first_feed) if isinstance(first_feed, np.ndarray) else first_feed.shape()[0])
        if self.batch_sizes[-1] > self.capacity:
            raise OutOfMemoryError("out of memory")
        return self.network.run_session(feeds, fetch)


def make_requests(count, side=8):
    random = np.random.default_rng(side)
    return [{"evidence": random.random((1, 2, 24, side, side), np.float32)} for _ in range(count)]


def run_concurrently(gpu, all_feeds):
    """Submit the first of `all_feeds`, and the rest while that one runs."""
    batcher = Batcher()
    gpu.ready.clear()
    requests = [batcher.submit(gpu, all_feeds[0])]
    gpu.started.wait()
    requests += [batcher.submit(gpu, feeds) for feeds in all_feeds[1:]]
    gpu.ready.set()
    return [request.wait_for_result()["answer"] for request in requests]


def assert_match_single_runs(results, all_feeds):
    for result, feeds in zip(results, all_feeds, strict=True):
        np.testing.assert_allclose(result, FUSION.run_batch(feeds)["answer"], atol=1e-5)


def test_waiting_requests_of_one_shape_share_a_batch_of_fixed_size():
    gpu, all_feeds = MockGpu(FUSION), make_requests(1 + CONFIG.max_batch_size)
    all_feeds.insert(2, make_requests(1, side=12)[0])
    results = run_concurrently(gpu, all_feeds)
    assert gpu.batch_sizes == [CONFIG.max_batch_size] * 3
    assert_match_single_runs(results, all_feeds)
    np.testing.assert_array_equal(results[-1], run_concurrently(MockGpu(FUSION), all_feeds[-1:])[0])


def test_batch_is_halved_when_memory_runs_out():
    gpu, all_feeds = MockGpu(FUSION, capacity=1), make_requests(3)
    assert_match_single_runs(run_concurrently(gpu, all_feeds), all_feeds)
    assert gpu.batch_sizes == [4, 2, 1, 1, 1]


def test_batch_of_device_values_is_sliced_when_memory_runs_out():
    encoder, decoder = (Network(MODELS_DIRECTORY / f"crgnn/{part}.onnx", Device.cpu) for part in ("encoder", "decoder"))
    scales = np.float32([1, 0.8, 0.6, 0.4])[:, None, None, None]
    features = encoder.run_batch({name: feed * scales for name, feed in make_test_feeds(encoder, 4).items()}, ())
    gpu = MockGpu(decoder, capacity=2)
    result = Batcher().submit(gpu, {name: features[name] for name in decoder.inputs}).wait_for_result()
    assert gpu.batch_sizes == [4, 2, 2]
    np.testing.assert_allclose(result["matte"], decoder.run_batch(features)["matte"], atol=1e-5)


def test_single_image_that_does_not_fit_raises():
    with pytest.raises(DeviceError, match="out of memory"):
        run_concurrently(MockGpu(FUSION, capacity=0), make_requests(1))


def test_stored_model_with_a_batch_of_one_runs_unmerged():
    network = Network(Path(__file__).parents[1] / "fitted/version-1.onnx", Device.cpu)
    gpu, feeds = MockGpu(network), make_test_feeds(network, 4)
    result = Batcher().submit(gpu, feeds).wait_for_result()
    assert gpu.batch_sizes == [1]
    np.testing.assert_equal(result, network.run_batch(feeds))
