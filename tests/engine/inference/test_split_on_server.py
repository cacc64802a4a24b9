import omnimatte
from omnimatte.cli.doctor import MIN_PSNR, compute_worst_psnr
from omnimatte.execution import worker_pool
from omnimatte.inference.network import Network
from omnimatte.inference.server import Server
from support import read_pixel_bytes, write_small_shot


def test_batched_split_has_the_same_pixels_on_threads_and_processes(tmp_path, monkeypatch):
    plate, masks = write_small_shot(tmp_path, frames=2)
    unbatched = omnimatte.split(plate, masks, tmp_path / "unbatched", device="cpu")
    monkeypatch.setattr(Network, "is_batched", True)
    on_threads = omnimatte.split(plate, masks, tmp_path / "threads", device="cpu", jobs=1)

    served_networks, run_message = set(), Server._run_message

    def record_message(server, message, device_values):
        served_networks.add(server.networks[message.network_id].path.stem)
        return run_message(server, message, device_values)

    monkeypatch.setattr(Server, "_run_message", record_message)
    monkeypatch.setattr(worker_pool, "should_use_processes", lambda *arguments: True)
    on_processes = omnimatte.split(plate, masks, tmp_path / "processes", device="cpu", jobs=2)

    assert {"separator", "silhouette", "encoder", "decoder"} <= served_networks
    assert read_pixel_bytes(tmp_path / "processes") == read_pixel_bytes(tmp_path / "threads")
    assert on_processes.layers == on_threads.layers
    assert compute_worst_psnr(unbatched, on_threads) >= MIN_PSNR
