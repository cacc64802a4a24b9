"""Each pipeline stage in isolation, on two blocks that cross under a camera that pans 2 pixels per frame."""

from dataclasses import replace

import numpy as np
import pytest
from omnimatte import Progress
from omnimatte.background import fusion, temporal_filter
from omnimatte.execution.thread_pool import start_thread_pool
from omnimatte.execution.trace import Trace
from omnimatte.imaging import Size, resize
from omnimatte.imaging.regions import Crop
from omnimatte.inference import runtime
from omnimatte.matting import coarse_matte, silhouette
from omnimatte.matting.crgnn import MODEL_DIRECTORY, Crgnn
from omnimatte.output.workspace import open_workspace
from omnimatte.pipeline import background as background_stages
from omnimatte.pipeline import clean_plate, inpainting, inputs, matting, motion, occlusion, proxies, separation
from omnimatte.pipeline import layers as layer_stages
from omnimatte.pipeline.job import Networks
from omnimatte.presets.settings import Settings
from omnimatte.run.split import Request, Run, open_job
from omnimatte.separation import mattes
from omnimatte.shot.inputs import Inputs
from omnimatte.solve.result import composite_over
from support import make_background_texture, write_crossing_shot, write_sequence

SIZE, CANVAS = Size(96, 64), make_background_texture(3, 110, 64)
# On frame 0: each block, a part of its shadow, and background that no object affects.
BODIES, SHADOWS, UNAFFECTED = (
    (np.s_[15:37, 13:19], np.s_[31:53, 67:73]),
    (np.s_[38:40, 26:38], np.s_[54:56, 79:91]),
    np.s_[:8, 40:],
)


def yield_job(directory, plate, masks, **overrides):
    networks = Networks(
        [runtime.load_network(model, runtime.Device.cpu) for model in mattes.ENSEMBLE_PATHS],
        fusion.load_network(runtime.Device.cpu),
        *(runtime.load_network(module.MODEL_PATH, runtime.Device.cpu) for module in (silhouette, coarse_matte)),
        Crgnn.load(MODEL_DIRECTORY, runtime.Device.cpu),
    )
    request = Request(Inputs(plate, masks, **overrides), Settings(detail=0.5), networks, None)
    with (
        open_workspace(directory / "out", "split") as output_workspace,
        start_thread_pool(SIZE) as workers,
        open_job(
            Run.from_request(request, output_workspace, workers, Progress(), Trace()), [directory / "cache"], 0
        ) as runner,
    ):
        yield runner.job


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stages")
    yield from yield_job(directory, *write_crossing_shot(directory))


@pytest.fixture
def static_job(tmp_path):
    """A job with one static block, which has an include matte."""
    mask = np.pad(np.ones((24, 24)), ((20, 20), (36, 36)))
    plate = write_sequence(tmp_path / "plate", [CANVAS[:, :96] * (1 - mask[..., None])] * 3, "f.{}.exr", kind="half")
    masks = write_sequence(tmp_path / "masks", [mask] * 3)
    yield from yield_job(tmp_path, plate, masks, include=masks)


def upscale_proxy(proxy_image):
    return resize(np.ascontiguousarray(proxy_image), SIZE)


def measure_clean_error(job, index, clean):
    expected = CANVAS[:, 2 * index : 2 * index + 96][clean.box.slices]
    return np.abs(clean.background.colour / inputs.measure_gain(job) / expected - 1).mean()


def test_proxies_match_the_plate_and_the_masks(job):
    assert proxies.compute_proxy(job, 0).mean() == pytest.approx(0.18, rel=0.1)
    assert proxies.reduce_frame(job, 0)[UNAFFECTED] == pytest.approx(
        CANVAS[:, :96][UNAFFECTED] * inputs.measure_gain(job), rel=0.01
    )
    assert [upscale_proxy(mask)[BODIES[0]].mean() for mask in proxies.compute_proxy_masks(job, 0)] == [1, 0, 0]
    assert not proxies.compute_exclusion_mask(job, 0).any() and not proxies.compute_include_masks(job, 0).any()


def test_track_and_flow_measure_the_pan(job):
    assert motion.get_camera(job).get_canvas_homography(5, proxies.get_proxy_size(job), SIZE) @ [
        48,
        32,
        1,
    ] == pytest.approx([58, 32, 1], abs=0.3)
    assert not motion.list_cuts(job) and not motion.is_camera_locked(job) and not motion.find_overlays(job, 2).any()
    for forward, backward in (separation.estimate_proxy_flow(job, 1, 2), background_stages.refine_flow(job, 2)):
        shifts = [np.median(flow[..., 0]) * 96 / flow.shape[1] for flow in (forward, backward)]
        assert shifts == pytest.approx([-2, 2], abs=0.2)


def test_separation_assigns_each_shadow_to_its_object(job):
    assert separation.choose_far_frames(job, 1, 0) and 0 not in separation.choose_far_frames(job, 1, 0)
    first, second = (
        upscale_proxy(separation.compute_weighted_proxy(job, round_index, 0)[..., 3]) for round_index in (1, 2)
    )
    assert not first[BODIES[0]].any() and first[SHADOWS[1]].min() == 1 and second[SHADOWS[1]].mean() < 0.3
    assert upscale_proxy(separation.compute_residual_image(job, 2, 0)[..., 0])[SHADOWS[1]].mean() > 0.3
    assert upscale_proxy(separation.compute_background_residual(job, 0))[SHADOWS[1]].mean() < -0.1
    effect_support, ownership, _ = separation.compute_attribution(job, 0)
    for object_index, shadow in enumerate(SHADOWS):
        assert upscale_proxy(separation.predict_effect_mattes(job, 2, 0).probability[object_index])[shadow].mean() > 0.5
        assert upscale_proxy(effect_support * ownership[object_index])[shadow].mean() > 0.7
    assert not upscale_proxy(effect_support)[UNAFFECTED].any() and separation.predict_fitted_layers(job, 0) is None


def test_background_matches_the_true_background(job):
    weight = upscale_proxy(background_stages.compute_weight_map(job, 0)[..., 0])
    assert weight[UNAFFECTED].min() > 0.9 > 0.1 > weight[SHADOWS[1]].mean() and not weight[BODIES[1]].any()
    assert len(background_stages.choose_source_frames(job, 0)) == 5
    assert (
        measure_clean_error(job, 3, clean_plate.build_key_frame(job, 3)) < 0.06
        and measure_clean_error(job, 1, clean_plate.get_float32_background(job, 1)) < 0.06
    )
    assert max(clean_plate.measure_grain(job).strengths) < 0.005


class TestTemporalFilter:
    """The temporal filter of the background, on frame 2 under the back block."""

    def compute_filter_ratio(self, job, clean, modify_neighbour):
        """Return the filtered background over the unfiltered one."""
        background_inputs = background_stages.get_background_inputs(job)
        neighbours = [modify_neighbour(clean_plate.make_filter_input(job, index).copy()) for index in job.frame_indices]
        neighbours[2] = temporal_filter.make_filter_input(background_inputs, 2, clean)
        return (
            temporal_filter.filter_clean_plate(background_inputs, 2, clean, neighbours).background.colour
            / clean.background.colour
        )

    @pytest.fixture
    def hole(self, job):
        return inputs.read_masks(job, 2)[0].to_image()[clean_plate.get_float32_background(job, 2).box.slices] > 0.5

    def test_error_in_one_frame_is_attenuated(self, job, hole):
        background = (clean := clean_plate.get_float32_background(job, 2)).background
        brightened = replace(background, colour=background.colour * (1 + np.float32(0.5) * hole[..., None]))
        remaining_gain = 1.5 * self.compute_filter_ratio(
            job, clean._replace(background=brightened), lambda image: image
        )
        assert np.median(remaining_gain[hole]) < 1.25

    def test_frame_keeps_its_own_exposure(self, job, hole):
        ratio = self.compute_filter_ratio(
            job, clean_plate.get_float32_background(job, 2), lambda image: image * np.float32([2, 2, 2, 1])
        )
        assert np.median(ratio[hole]) == pytest.approx(1, abs=0.03)

    def test_zero_weight_neighbours_have_no_effect(self, job):
        ratio = self.compute_filter_ratio(
            job, clean_plate.get_float32_background(job, 2), lambda image: image * np.float32([0, 9, 0, 0])
        )
        assert ratio == pytest.approx(1, abs=1e-3)


def test_always_occluded_region_is_inpainted_with_texture(static_job):
    (hole,) = inpainting.choose_holes(static_job)
    assert sorted(hole.warps) == [0, 1, 2] and list(inpainting.get_texture_placements(static_job, 2)) == [0]
    assert (
        separation.find_static_objects(static_job, 0) == [0]
        and inpainting.inpaint_hole(static_job, 0).colour.min() > 0.02
    )
    box, background = clean_plate.get_float32_background(static_job, 2)
    occluded = np.s_[24 - box.top : 40 - box.top, 40 - box.left : 56 - box.left]
    assert background.filled[occluded].all() and np.diff(background.colour[occluded], axis=0).std() > 0.005


def test_outlines_and_cores_match_the_masks(job):
    box, expected = clean_plate.get_float32_background(job, 0).box, Crop.stack(inputs.read_masks(job, 0))
    for object_index, (outline, core) in enumerate(
        zip(matting.predict_outlines(job, 0).visible, matting.list_cores(job, 0), strict=True)
    ):
        for alpha in (outline.to_image(), core.to_image()[..., 3]):
            assert np.abs(alpha - expected[object_index][box.slices]).sum() < 0.15 * expected[object_index].sum()


def test_layers_are_ordered_completed_and_rebuild_the_plate(job):
    assert occlusion.get_depth_order(job) == occlusion.estimate_depth_order(job) == [0, 1]
    assert [state.is_unoccluded for state in occlusion.measure_object_states(job, 4)] == [False, True]
    assert all(
        reference.frame != 4 for reference in occlusion.get_frame_references(job, 4)[0]
    ) and occlusion.collect_reference_frames(job)
    visible, content = layer_stages.solve_visible_layers(job, 4).layers.to_solution(), layer_stages.render_frame(job, 4)
    layers = [layer.whole.astype(np.float32) for layer in content.layers.layers]
    assert content.layers.layers[0].core[..., 3].sum(dtype=float) > visible.cores[0, ..., 3].sum() - 1
    assert composite_over(layers, np.float32(content.layers.clean)) == pytest.approx(
        content.plate[content.layers.box.slices][..., :3], abs=0.002
    )
