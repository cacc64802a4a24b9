import numpy as np
import pytest
import torch
from omnimatte.background import fusion, fusion_features
from omnimatte.background.robust_average import RobustAverage, blend_colours
from omnimatte.imaging import Size
from omnimatte.inference import runtime
from omnimatte_export import unet_training
from omnimatte_export.fusion import training
from omnimatte_export.fusion.examples import COLOUR, CROP_SIDE, FEATURES, SOURCE_ROWS, WEIGHT, generate_examples
from omnimatte_export.fusion.network import FusionNetwork
from omnimatte_export.synthetic.assets import SceneSources
from omnimatte_export.synthetic.sampling import RandomSampler
from support import run_cli


@pytest.fixture(scope="module")
def clips(assets):
    return [
        torch.from_numpy(generate_examples(RandomSampler(seed), SceneSources(assets, [], []), Size(256, 144)))
        for seed in range(6)
    ]


def make_random_input(frame_count, height, width):
    return torch.randn(
        1, frame_count, fusion_features.CHANNEL_COUNT, height, width, generator=torch.Generator().manual_seed(0)
    )


def test_shipped_network_beats_the_robust_average(clips):
    scores = training.compute_scores(unet_training.load_onnx_weights(FusionNetwork, fusion.MODEL), clips)
    assert scores["decibels"] > scores["consensus_decibels"] + 0.1


def test_training_computes_the_same_background_as_the_engine(clips):
    for rows in (example.float().numpy() for example in training.split_examples(clips)[::6]):
        network_input = rows[SOURCE_ROWS, FEATURES].reshape(
            -1, fusion_features.CHANNEL_COUNT, CROP_SIDE // 2, CROP_SIDE // 2
        )
        log_factors = np.random.default_rng(0).normal(size=network_input[:, :2].shape).astype(np.float32)
        colours = [*np.ascontiguousarray(rows[:-1, COLOUR].transpose(0, 2, 3, 1))]
        counts = np.float32([*np.exp(2 * network_input[:, fusion_features.FRAME_COUNT_CHANNEL, 0, 0]), 1, 1])[
            :, None, None
        ]
        fields = {"colours": colours, "counts": counts, "blend_weights": rows[:-1, WEIGHT]}
        weights, tone = fusion.apply_prediction(
            RobustAverage(**dict.fromkeys(RobustAverage._fields) | fields), log_factors
        )
        background = training.compute_background(
            *(torch.tensor(array)[None] for array in (log_factors, network_input, rows[:, : FEATURES.start]))
        )
        assert np.abs(blend_colours(weights, colours) * tone - background[0].permute(1, 2, 0).numpy()).mean() < 1e-4


def test_network_is_equivariant_to_the_order_of_frames():
    network, network_input = fusion.load_network(runtime.Device.cpu), make_random_input(5, 20, 28)[0].numpy()
    np.testing.assert_allclose(network(network_input[::-1])[::-1], network(network_input), atol=1e-3)


def test_exported_model_matches_torch_for_any_frame_count_and_size(assets_directory, tmp_path):
    options = ["--assets", assets_directory, "-o", tmp_path, "--steps", 2, "--clips", 1, "--validation-shots", 1]
    run_cli("fusion", *options, "--start", fusion.MODEL, module="omnimatte_export", check=True)
    exported = runtime.load_network(tmp_path / "fusion.onnx", runtime.Device.cpu)
    network = FusionNetwork()
    network.load_state_dict(torch.load(tmp_path / "fusion.pt", map_location="cpu")["network"])
    for network_input in (make_random_input(1, 4, 4), make_random_input(7, 36, 52), make_random_input(20, 100, 12)):
        with torch.no_grad():
            np.testing.assert_allclose(exported(network_input[0].numpy()), network(network_input)[0], atol=1e-3)
