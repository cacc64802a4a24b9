"""The ONNX graphs, driven by the engine, against the published model in PyTorch."""

import cv2
import numpy as np
import pytest
import torch
import transformers
from omnimatte.inference.runtime import Device
from omnimatte.media.colour import encode_srgb_preview
from omnimatte.select import sam
from omnimatte_export.sam import conversion
from support import assert_rejected, run_cli


@pytest.fixture(scope="module")
def engine_model(sam_directory):
    return sam.Sam.load(sam_directory, Device.cpu)


@pytest.fixture(scope="module")
def reference_model():
    """Configured for images of `sam.QUICK_SIDE`."""
    config, side = transformers.Sam2VideoConfig.from_pretrained(conversion.MODEL_ID), sam.CPU_INPUT_SIZE
    config.image_size = config.prompt_encoder_config.image_size = side
    config.vision_config.backbone_feature_sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
    config.memory_attention_rope_feat_sizes = [side // 16] * 2
    return transformers.Sam2VideoModel.from_pretrained(conversion.MODEL_ID, config=config).eval()


def make_image(scene, frame_index, side=sam.CPU_INPUT_SIZE):
    return cv2.resize(encode_srgb_preview(scene.plates[frame_index]), (side, side))


def normalize_image(pixels):
    return torch.tensor((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float().permute(2, 0, 1)


def make_session():
    session = transformers.Sam2VideoInferenceSession(video_height=512, video_width=512, dtype=torch.float32)
    session.obj_id_to_idx(1)
    session.obj_with_new_inputs = [1]
    return session


def test_full_size_encoder_matches_the_reference(engine_model, reference_model, scene):
    pixels = make_image(scene, 0, sam.FULL_INPUT_SIZE)
    with torch.no_grad():
        expected = reference_model.get_image_features(normalize_image(pixels)[None]).fpn_hidden_states
    for actual, tokens in zip(sam.encode_image(engine_model.full_size_encoder, pixels).values(), expected, strict=True):
        assert np.abs(actual.numpy()[0].reshape(actual.shape()[1], -1).T - tokens[:, 0].numpy()).max() < 2e-3


@pytest.mark.parametrize("prompts", [[(320, 230, 1)], [(280, 130, 2), (360, 400, 3), (100, 100, 0)]])
def test_mask_from_clicks_and_boxes_matches_the_reference(engine_model, reference_model, scene, prompts):
    session, pixels, prompt_tensor = make_session(), make_image(scene, 0), torch.tensor([[prompts]])
    session.add_point_inputs(
        0, 0, {"point_coords": prompt_tensor[..., :2].float(), "point_labels": prompt_tensor[..., 2].int()}
    )
    expected = reference_model(session, frame=normalize_image(pixels)).pred_masks[0, 0].numpy()
    points = [sam.Point((x + 0.5) / 512, (y + 0.5) / 512, label) for x, y, label in prompts]
    prediction = engine_model.decode(sam.encode_image(engine_model.encoder, pixels), points)
    assert (expected > 0).any() and np.abs(
        prediction.masks[prediction.best_index if len(prompts) == 1 else 0] - expected
    ).max() < 0.01


def test_tracking_from_a_mask_matches_the_reference(engine_model, reference_model, scene):
    """The published model rounds its memories to bfloat16."""
    session, mask = make_session(), cv2.resize(scene.alphas[0]["front"], (512, 512)) > 0.5
    session.add_mask_inputs(0, 0, torch.tensor(mask)[None, None].float())
    reference_model(session, frame=normalize_image(make_image(scene, 0)))
    prompted, recent = (
        [engine_model.encode_mask(0, sam.encode_image(engine_model.encoder, make_image(scene, 0)), mask)],
        [],
    )
    for frame_index in (1, 2, 3):
        expected = (
            reference_model(session, frame=normalize_image(make_image(scene, frame_index))).pred_masks[0, 0].numpy()
        )
        features = sam.encode_image(engine_model.encoder, make_image(scene, frame_index))
        prediction = engine_model.predict_from_memory(features, prompted, recent, frame_index)
        assert (expected > 0).sum() > 200 and np.abs(prediction.logits - expected).max() < 0.1
        recent.insert(0, engine_model.encode_prediction(frame_index, features, prediction))


def test_directory_without_weights_is_rejected(tmp_path):
    assert_rejected(
        run_cli("sam", "--weights", tmp_path, "-o", tmp_path / "out", module="omnimatte_export"), "config.json"
    )
