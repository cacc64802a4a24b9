"""Fitting to a shot, at sizes too small to judge its quality."""

import json
import math
import signal
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import omnimatte
import onnx
import pytest
import torch
from omnimatte import Progress
from omnimatte.fitted.description import METADATA_KEY
from omnimatte.fitted.model import FittedModel
from omnimatte.imaging import Size
from omnimatte.inference.runtime import Device
from omnimatte.shot.inputs import Inputs
from omnimatte_export.fit import objective, validation
from omnimatte_export.fit.batches import BatchBuilder
from omnimatte_export.fit.command import build_schedule
from omnimatte_export.fit.config import Ablation, Schedule, TrainingConfig
from omnimatte_export.fit.footage import compute_flow_confidence, read_footage
from omnimatte_export.fit.network import Omnimatte, UNet
from omnimatte_export.fit.training import Trainer
from omnimatte_export.synthetic.sampling import RandomSampler
from support import (
    assert_rejected,
    make_background_texture,
    predict_fitted_layers,
    read_frame,
    run_cli,
    write_crossing_shot,
)
from torch.nn import functional

CPU, SIZE = torch.device("cpu"), Size(96, 64)


def open_inputs(plate, masks):
    inputs = Inputs(plate, masks)
    inputs.scan_masks(Progress())
    return inputs


@pytest.fixture(scope="module")
def shot(tmp_path_factory):
    return write_crossing_shot(tmp_path_factory.mktemp("shot"))


@pytest.fixture(scope="module")
def footage(shot):
    return read_footage(open_inputs(*shot), [0, 1], SIZE, Progress())


def make_trainer(footage, directory, epoch_count, ablation=None, device=CPU):
    return Trainer(footage, TrainingConfig(SIZE, 4, 2, 0, ablation), Schedule(epoch_count), device, directory)


def build_arguments(shot, model_path):
    """The front object's mask comes first, so the fit must find the depth order."""
    plate, masks = shot
    mask_options = [f"--mask={name}={masks[name]}" for name in ("front", "back")]
    return ["fit", str(plate), *mask_options, "--width=4", "-o", str(model_path)]


def test_unet_has_the_published_architecture():
    network = UNet(64)
    layers = [module for module in network.modules() if isinstance(module, torch.nn.Conv2d | torch.nn.ConvTranspose2d)]
    assert sorted(layer.out_channels for layer in layers) == sorted([64, 128, *[256] * 7, 128, 64, 64, 4 + 2])
    assert {layer.kernel_size for layer in layers} == {(4, 4)} and layers[0].in_channels == 16
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(10.5e6, rel=0.005)


def test_flow_confidence_needs_round_trip_and_colour_consistency():
    image, forward_flow = (
        2 * make_background_texture(0, 40, 20) - 1,
        np.zeros((20, 40, 2), np.float32) + np.float32([2, 0]),
    )
    next_image, backward_flow = np.roll(image, 2, 1), -forward_flow
    backward_flow[:, 10:20, 0] += 0.25
    next_image[:, 20:30] += 0.06  # 23 of 255, over three channels
    confidence = compute_flow_confidence(image, next_image, forward_flow, backward_flow)
    assert confidence[10, [3, 13, 23]] == pytest.approx([1, 0.75, 0], abs=0.01)


def test_batch_flow_and_canvas_coordinates_follow_the_motion(footage):
    batch = BatchBuilder(footage, CPU).build([[0, 1]])
    assert batch.flow[0, 0][batch.masks[0, 1] > 0.5].median() == pytest.approx(-8, abs=1)
    assert batch.camera_flow[0].mean((1, 2)).tolist() == pytest.approx([-2, 0], abs=0.2)
    assert torch.allclose(batch.canvas_coordinates[0, :, :, 2:], batch.canvas_coordinates[1, :, :, :-2], atol=0.01)
    assert batch.flow_confidence[0, 0][batch.masks[0].sum(0) == 0].max() < 1e-4


def test_augmentation_zooms_and_crops_both_frames_of_a_pair_alike(footage):
    builder, sampler = BatchBuilder(footage, CPU), RandomSampler(0)
    sampler.draw_bool, sampler.draw_uniform = lambda probability: True, lambda low, high: 1.25 if low else 0.5
    original, augmented = builder.build([[1, 2]]), builder.build([[1, 2]], sampler)
    for name in vars(original).keys() - {"times"}:
        zoomed = functional.interpolate(getattr(original, name), (80, 120), mode="bilinear")
        expected = zoomed[..., 8:72, 12:108] * (1.25 if name.endswith("flow") else 1)
        assert torch.allclose(getattr(augmented, name), expected, atol=1e-3), name


def test_adjustment_grids_are_interpolated_trilinearly(footage):
    network, batch = (
        Omnimatte(4, footage.canvas_size, 40),
        BatchBuilder(footage, CPU).build([[0], [2], [5]], RandomSampler(1)),
    )
    torch.nn.init.normal_(network.grids)
    points = torch.cat([batch.frame_coordinates, batch.times[:, None, None, None].expand(-1, 1, 64, 96)], 1)
    expected = functional.grid_sample(network.grids, points.permute(0, 2, 3, 1)[None], align_corners=True)
    offset, brightness = network.interpolate_adjustments(batch.frame_coordinates, batch.times)
    assert torch.allclose(torch.cat([offset, brightness - 1], 1), expected[0].transpose(0, 1), atol=1e-4)


def test_loss_terms_have_their_published_values():
    masks = torch.zeros(1, 1, 64, 448)
    masks[..., 100:120] = 1
    dilated = torch.zeros_like(masks)
    dilated[..., 92:128] = 1
    assert objective.compute_mask_loss(dilated, masks) == 0
    assert objective.compute_mask_loss(0 * masks, masks) == pytest.approx(0.5, abs=0.01)
    assert objective.compute_sparsity_loss(torch.ones(1), True) == pytest.approx(2 + np.tanh(2.5))
    alphas, flows = torch.cat([masks, masks.roll(3, 3)])[None], torch.zeros(1, 2, 2, 64, 448)
    assert objective.compute_alpha_warp_loss(alphas, flows) == pytest.approx(6 / 448, abs=1e-4)
    flows[:, :, 0] = 3
    assert objective.compute_alpha_warp_loss(alphas, flows) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(
    ("ablation", "omitted"),
    [(None, set()), (Ablation.flow, {"flow", "alpha warp"}), (Ablation.adjustment, {"adjustment"})],
)
def test_ablation_omits_its_terms(footage, tmp_path, ablation, omitted):
    trainer = make_trainer(footage, tmp_path, 1, ablation)
    terms = trainer.objective.compute_terms(trainer.build_half_batch(0, 0), True, True)
    assert set(terms) == set(objective.LOSS_WEIGHTS) - omitted


def test_batches_and_losses_create_no_tensor_off_the_training_device(footage, tmp_path, monkeypatch):
    """Like CUDA, the meta device rejects arithmetic that mixes its tensors with the CPU's."""
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **keywords: nullcontext())  # meta has no autocast
    trainer = make_trainer(footage, tmp_path, 1, device=torch.device("meta"))
    terms = trainer.objective.compute_terms(trainer.build_half_batch(0, 0), True, True)
    assert objective.sum_weighted_terms(terms).is_meta


def test_training_converges_ends_its_bootstrap_and_resumes_exactly(footage, tmp_path):
    class InterruptingProgress(Progress):
        def advanced(self, stage, done, total, seconds):
            if done == 90:
                interrupted.save()
                raise KeyboardInterrupt

    uninterrupted, interrupted = make_trainer(footage, tmp_path, 24), make_trainer(footage, tmp_path, 24)
    with pytest.raises(KeyboardInterrupt):
        interrupted.train(InterruptingProgress())
    resumed = make_trainer(footage, tmp_path, 24)
    assert 0 < resumed.checkpoint.step < resumed.step_limit
    for trainer in (resumed, uninterrupted):
        trainer.train(Progress())
    (_, first_terms), *_, (_, last_terms) = uninterrupted.loss_history
    assert "mask" in first_terms and "mask" not in last_terms
    assert last_terms["reconstruction"] < 0.5 * first_terms["reconstruction"]
    assert uninterrupted.network.grids.abs().max() > 0
    for expected, actual in zip(uninterrupted.network.parameters(), resumed.network.parameters(), strict=True):
        assert torch.allclose(expected, actual, atol=1e-5)


@pytest.mark.parametrize(
    ("paper", "epochs", "minutes", "expected"),
    [
        (False, None, None, Schedule(2000, 10)),
        (False, 30, None, Schedule(30, math.inf)),
        (True, None, None, Schedule(2000, math.inf)),
        (True, 30, 2, Schedule(30, 2)),
    ],
)
def test_schedule_has_a_default_time_limit_only_without_paper_and_epochs(paper, epochs, minutes, expected):
    assert build_schedule(paper, epochs, minutes) == expected


def test_layer_error_is_0_for_an_exact_object_and_1_for_a_flat_silhouette(footage):
    def render_flat_back_object(batch):
        composite, inside = batch.colours.clone(), batch.masks[0, 0] > 0.5
        composite[0][:, inside] = composite[0][:, inside].mean(1, keepdim=True)
        return SimpleNamespace(composite=composite, composite_alpha=batch.masks[:, :1])

    scores = validation.compute_scores(SimpleNamespace(render=render_flat_back_object), BatchBuilder(footage, CPU), 6)
    assert scores.layer_errors == pytest.approx([1, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("errors", "paper", "expected"),
    [((0.3, 0.4), False, ["a", "b"]), ((0.3, 0.4), True, None), ((0.3, 0.6), True, ["a"]), ((1, 0.6), False, [])],
)
def test_only_accurate_layers_are_enabled(errors, paper, expected):
    assert validation.select_enabled_layers(dict(zip("ab", errors, strict=True)), paper) == expected


class TestCommand:
    @pytest.fixture(scope="class")
    @staticmethod
    def model_path(shot, tmp_path_factory):
        """Of a fit that is killed after its first checkpoint, and then resumed."""
        path = tmp_path_factory.mktemp("fit") / "shot.onnx"
        program = (
            "from dataclasses import replace; from omnimatte_export import cli;"
            "from omnimatte_export.fit import training;"
            "training.CONFIG = replace(training.CONFIG, checkpoint_interval_seconds=0); cli.main()"
        )
        arguments = [*build_arguments(shot, path), "--progress=json"]
        with subprocess.Popen(
            [sys.executable, "-c", program, *arguments, "--epochs=40"], stdout=subprocess.PIPE
        ) as process:
            assert any(path.with_suffix(".fit").joinpath("losses.jpg").exists() for _ in process.stdout)
            process.kill()
        assert process.returncode == -signal.SIGKILL and not path.exists()
        output = run_cli(*arguments, "--minutes=0.02", module="omnimatte_export", check=True).stdout
        events = [json.loads(line) for line in output.splitlines()]
        assert any("Resuming" in event.get("message", "") for event in events) and events[-1]["model"] == str(path)
        return path

    def test_work_directory_has_previews_and_no_layers(self, model_path):
        names = {path.name for path in model_path.with_suffix(".fit").glob("[!.]*")}
        assert names == {"checkpoint.pt", "shot.pt", "preview.jpg", "losses.jpg"}

    def test_engine_predicts_the_same_layers_as_torch(self, model_path, shot, footage):
        network, inputs = Omnimatte(4, footage.canvas_size, 6), open_inputs(*shot)
        network.load_state_dict(torch.load(model_path.with_suffix(".fit") / "checkpoint.pt", "cpu")["network"])
        for frame_index in (2, 5):
            network_input = BatchBuilder(footage, CPU).build([[frame_index]]).build_network_input()
            expected = network(network_input).detach().permute(0, 2, 3, 1).numpy()
            actual = predict_fitted_layers(FittedModel(model_path, Device.cpu, inputs), inputs, frame_index)
            assert actual == pytest.approx(expected, abs=0.02)

    def test_undertrained_model_changes_no_pixel_of_a_split(self, model_path, shot, tmp_path):
        """It would if it were enabled, which shows that the comparison can fail."""
        description = FittedModel(model_path, Device.cpu, open_inputs(*shot)).description
        assert description.layers == ["back", "front"]
        model = onnx.load(model_path)
        onnx.helper.set_model_props(model, {METADATA_KEY: replace(description, heeded=description.layers).to_json()})
        onnx.save(model, tmp_path / "enabled.onnx")

        def split_layers(fitted):
            result = omnimatte.split(*shot, tmp_path / "out", fitted=fitted, device="cpu")
            return np.array(
                [[layer.whole for layer in read_frame(path).layers.values()] for path in result.files.values()]
            )

        plain_layers = split_layers(None)
        assert np.array_equal(split_layers(model_path), plain_layers)
        assert np.abs(split_layers(tmp_path / "enabled.onnx") - plain_layers).max() > 0.02

    def test_fit_with_another_seed_does_not_resume(self, model_path, shot):
        assert_rejected(
            run_cli(*build_arguments(shot, model_path), "--seed=1", module="omnimatte_export"), "holds another fit"
        )


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--minutes=nan", "more than 0"),
        ("--size=100x64", "multiples of 32"),
        ("--frames=2", "2 to 1000 frames"),
        ("--seed=0", "exists"),
    ],
)
def test_invalid_command_is_rejected_and_keeps_an_existing_file(shot, tmp_path, option, message):
    path = tmp_path / "shot.onnx"
    path.write_text("the user's")
    assert_rejected(run_cli(*build_arguments(shot, path), option, module="omnimatte_export"), message)
    assert [*tmp_path.iterdir()] == [path] and path.read_text() == "the user's"


def test_missing_torch_is_reported_with_the_install_command(shot, tmp_path):
    program = "import sys; sys.modules['torch'] = None; from omnimatte_export import cli; cli.main()"
    for arguments in (["check"], build_arguments(shot, tmp_path / "shot.onnx")):
        process = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
        assert_rejected(process, "install.py --train")
