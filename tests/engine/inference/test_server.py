import gc
import multiprocessing
import pickle
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from omnimatte import DeviceError
from omnimatte.inference import runtime
from omnimatte.inference.network import RemoteNetwork
from omnimatte.inference.server import share_networks
from omnimatte.matting import crgnn

SPAWN = multiprocessing.get_context("spawn")
ENCODER, DECODER = (crgnn.MODEL_DIRECTORY / f"{part}.onnx" for part in ("encoder", "decoder"))


def load_shared(path):
    return runtime.Network(path, runtime.Device.cpu, force_batching=True)


def make_feeds(side=32, batch_size=2):
    random = np.random.default_rng(side)
    shapes = {"fine": (9, side, side), "surveyed": (2, side, side), "context": (10, side // 2, side // 2)}
    return {name: random.random((batch_size, *shape), np.float32) for name, shape in shapes.items()}


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


def count_shared_mappings():
    gc.collect()
    return Path("/proc/self/maps").read_text().count("memfd:omnimatte")


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_cpu_network_unpickles_lazy_and_single_threaded():
    network = runtime.Network(ENCODER, runtime.Device.cpu, use_all_cores=True)
    expected = network.run_batch(make_feeds())["state"]
    copy = copy_by_pickle(network)
    assert "session" not in vars(copy)
    np.testing.assert_allclose(copy.run_batch(make_feeds())["state"], expected, atol=1e-5)
    assert copy.session.get_session_options().intra_op_num_threads == 1


def test_crgnn_unpickles_without_starting_a_session():
    model = copy_by_pickle(crgnn.Crgnn.load(crgnn.MODEL_DIRECTORY, runtime.Device.cpu))
    assert not any("session" in vars(network) for network in (model.encoder, model.graph, model.decoder))


def test_gpu_network_does_not_pickle_outside_share_networks():
    with pytest.raises(pickle.PicklingError, match="share_networks"):
        pickle.dumps(load_shared(ENCODER))


def test_remote_results_equal_local_results_and_survive_later_requests():
    encoder, decoder = load_shared(ENCODER), load_shared(DECODER)
    sides = (32, 64, 16)  # the shared buffers grow, and are then reused
    with share_networks():
        remote_encoder, remote_decoder = copy_by_pickle([encoder, decoder])
        mattes = [remote_decoder.run_batch(remote_encoder.run_batch(make_feeds(side), ["state"])) for side in sides]
    for side, matte in zip(sides, mattes, strict=True):
        np.testing.assert_array_equal(matte["matte"], decoder.run_batch(encoder.run_batch(make_feeds(side)))["matte"])


def test_crops_are_padded_to_few_shapes_for_threads_and_workers_alike():
    shapes = set()

    class RecordingNetwork(runtime.Network):
        def run_session(self, feeds, fetch):
            shapes.add(feeds["evidence"].shape)
            return super().run_session(feeds, fetch)

    network = RecordingNetwork(runtime.MODELS_DIRECTORY / "silhouette.onnx", runtime.Device.cpu, force_batching=True)
    with share_networks():
        remote = copy_by_pickle(network)
        for size in [(16, 48), (32, 64)]:
            crop = np.random.default_rng(0).random((15, *size), np.float32)
            assert remote(crop).shape == (2, *size)
            np.testing.assert_array_equal(remote(crop), network(crop))
    assert shapes == {(4, 15, 64, 64)}


def test_device_values_are_freed_when_their_handles_are_dropped():
    device_values = weakref.WeakSet()

    class RecordingNetwork(runtime.Network):
        def run_session(self, feeds, fetch):
            outputs = super().run_session(feeds, fetch)
            device_values.update(output for output in outputs.values() if not isinstance(output, np.ndarray))
            return outputs

    with share_networks():
        remote = copy_by_pickle(RecordingNetwork(ENCODER, runtime.Device.cpu, force_batching=True))
        handles = remote.run_batch(make_feeds(), ())
        remote.run_batch(make_feeds())
        assert len(device_values) == len(handles)
        del handles
        remote.run_batch(make_feeds())
        assert not device_values
        handles = remote.run_batch(make_feeds(), ())
    wait_until(lambda: not device_values)
    assert handles


def test_failed_run_raises_in_the_worker_and_keeps_the_connection():
    with share_networks():
        remote = copy_by_pickle(load_shared(ENCODER))
        with pytest.raises(DeviceError, match="the network failed"):
            remote.run_batch(make_feeds() | {"fine": np.zeros((2, 1, 32, 32), np.float32)})
        assert remote.run_batch(make_feeds())["state"].shape == (2, 64, 4, 4)
    with pytest.raises(DeviceError, match="connection"):
        remote.run_batch(make_feeds())


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of memory mappings")
def test_killed_worker_leaves_no_shared_memory_or_thread():
    encoder = load_shared(ENCODER)
    expected = encoder.run_batch(make_feeds())["state"]
    with share_networks(), ProcessPoolExecutor(1, SPAWN) as pool:
        pickle.dumps(encoder)
        mapping_count = count_shared_mappings()
        outputs = pool.submit(RemoteNetwork.run_batch, encoder, make_feeds()).result()
        np.testing.assert_array_equal(outputs["state"], expected)
        assert count_shared_mappings() == mapping_count + 2
        for process in pool._processes.values():
            process.kill()
        wait_until(lambda: count_shared_mappings() == mapping_count)
    wait_until(lambda: not any("connection" in thread.name for thread in threading.enumerate()))


SERVER_PROGRAM = """
import os, pickle, sys
from pathlib import Path
from omnimatte.inference import runtime
from omnimatte.inference.network import RemoteNetwork
from omnimatte.inference.server import share_networks

class CrashingNetwork(runtime.Network):
    def run_session(self, feeds, fetch):
        os._exit(1)

with share_networks():
    pickle.dump(CrashingNetwork(Path(sys.argv[1]), runtime.Device.cpu, force_batching=True), sys.stdout.buffer)
    sys.stdout.flush()
    sys.stdin.read()
"""


def test_server_that_dies_during_a_request_raises_in_the_worker():
    command = [sys.executable, "-c", SERVER_PROGRAM, ENCODER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        remote = pickle.load(server.stdout)
        with pytest.raises(DeviceError, match="connection"):
            remote.run_batch(make_feeds())
