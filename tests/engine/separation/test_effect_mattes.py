"""Post-processing of the separator's predictions: the ensemble, the component filter and ownership."""

import numpy as np
import pytest
from omnimatte.separation import component_filter, mattes, ownership
from omnimatte.separation.mattes import EffectMattes


def make_rectangle(left, top, right, bottom):
    mask = np.zeros((96, 160), np.float32)
    mask[top:bottom, left:right] = 1
    return mask


ZEROS, OBJECT_MASK = make_rectangle(0, 0, 0, 0), make_rectangle(30, 10, 40, 42)


def filter_probability(residual, probability=ZEROS, shadow=ZEROS, opacity=ZEROS, has_clean_frame=False):
    predicted = EffectMattes(*np.array([probability, shadow, opacity, ZEROS, ZEROS, ZEROS])[:, None])
    return component_filter.filter_effect_components(
        predicted, residual, OBJECT_MASK[None], has_clean_frame
    ).probability[0]


def test_component_filter_extends_a_partly_detected_shadow_only():
    detected = make_rectangle(40, 40, 70, 42)
    residual = -0.2 * (make_rectangle(40, 40, 90, 42) + make_rectangle(100, 70, 120, 72))
    probability = filter_probability(residual, detected, 0.5 * detected)
    assert probability[41, 85] == 1 and probability[71, 110] == 0


@pytest.mark.parametrize(("residual", "expected"), [(0, 0), (0.1, 1)])
def test_component_filter_removes_smoke_without_residual(residual, expected):
    smoke = make_rectangle(50, 20, 100, 50)
    assert filter_probability(residual * smoke, smoke, opacity=0.5 * smoke)[35, 75] == expected


@pytest.mark.parametrize(("top", "expected"), [(15, 1), (32, 0)], ids=["dense smoke", "thin prop"])
def test_component_filter_adds_only_attached_bright_components_beside_dense_smoke(top, expected):
    detected = make_rectangle(40, top, 80, 35)
    attached, detached = make_rectangle(20, 30, 30, 40), make_rectangle(20, 55, 30, 65)
    probability = filter_probability(0.1 * (detected + attached + detached), detected, opacity=0.6 * detected)
    assert probability[35, 25] == expected and probability[60, 25] == 0


@pytest.mark.parametrize("has_clean_frame", [False, True])
def test_component_filter_adds_an_attached_dark_component_only_with_a_clean_frame(has_clean_frame):
    residual = -0.2 * make_rectangle(40, 40, 90, 48)
    assert filter_probability(residual, has_clean_frame=has_clean_frame)[44, 80] == has_clean_frame


def test_ownership_assigns_a_detached_effect_to_the_object_that_moves_with_it():
    def make_object_masks(time):
        return np.array([make_rectangle(left, 10, left + 10, 30) for left in (60 + 8 * time, 90 - 8 * time)])

    def make_effect(time):
        return make_rectangle(75 + 8 * time, 60, 85 + 8 * time, 70)

    neighbours = [
        ownership.NeighbourEffects(make_effect(time), make_object_masks(time), np.eye(3)) for time in (-4, -2, 2, 4)
    ]
    effect = make_effect(0)
    probabilities = np.array([0.4 * effect, 0.6 * effect])
    weights = ownership.compute_owner_weights(make_object_masks(0), probabilities, -0.2 * effect, neighbours)
    assert weights[0, 65, 80] > 0.9


def test_ensemble_requires_agreement_on_an_effect_but_not_on_its_owner():
    # Two networks give both pixels to object 0. The third gives the first pixel to object 1, and misses the second.
    predictions = np.zeros((2, 3, 4, 1, 2), np.float32)
    predictions[0, :2, 0] = predictions[1, 2, 0, 0, 0] = 0.9
    (majority, vetoed), (minority, _) = mattes.combine_object_predictions(predictions)[:, 0, 0]
    assert majority == pytest.approx(0.9) and vetoed == 0 and minority < 0.1
