"""The nodes that Blender itself evaluates, against the command, in every version. The layers are synthetic."""

import dataclasses
import json
import shutil
import subprocess
from typing import NamedTuple

import cv2
import numpy as np
import OpenImageIO as oiio
import pytest
from in_process import run_command
from omnimatte.effects.finishing import Finishing
from omnimatte_plugin import finishing, settings
from support import (
    make_background_texture,
    read_exr_parts,
    read_image,
    write_exr_parts,
    write_gradient_image,
    write_image,
    write_layer_sequence,
    write_sequence,
)

SIZE, FRAMES, FRAME, PAN = (128, 40), range(1001, 1007), 1005, 4
REPLACE = "replace-background"


class Case(NamedTuple):
    """An effect node with the values of its `inputs`, and the command's `options` for the same image."""

    source: str
    kind: str
    inputs: dict
    options: str
    background: str = ""


CORE_CONTROLS = {
    "levels": ({"Black Point": 0.3, "White Point": 0.8}, "--black-point=0.3 --white-point=0.8"),
    "choke": ({"Edge Choke": 20}, "--choke=20"),
    "grow": ({"Edge Choke": -40}, "--choke=-40"),
    "feather": ({"Edge Feather": 70}, "--feather=70"),
    "extend": ({"Edge Extend": 100}, "--edge-extend=100"),
    "despill": ({"Despill Amount": 0.8, "Spill Color": (0.1, 0.6, 1, 1)}, "--despill=0.8 --spill-color=0.1,0.6,1"),
}
WRAP_CONTROLS = {"wrap": ({"Light Wrap": 1.5, "Light Wrap Size": 80}, "--light-wrap=1.5 --light-wrap-size=80")}
SHADOW_CONTROLS = {
    "density": ({"Shadow Density": 1.7}, "--shadow-density=1.7"),
    "softness": ({"Shadow Softness": 50}, "--shadow-softness=50"),
}
FIXED_TO_FRAME = {"Follow Camera": False}, "--placement=frame"
TRANSFORM = {"Background Scale": 1.3, "Offset X": 9.5, "Offset Y": -4}, "--scale=1.3 --offset=9.5,-4"
ENLARGED = {"Background Scale": 3.1, "Offset X": 0.3}, "--scale=3.1 --offset=0.3,0"
SHRUNK = {"Background Scale": 0.45, "Offset Y": 0.3}, "--scale=0.45 --offset=0,0.3"
REFERENCE = 1002
# The source, the STMaps and the input values of each Insert node.
INSERT_CASES = {
    "tracked": ("layers", "tracked", {}),
    "one layer": ("layers", "tracked", {"Keep back": False}),
    "older recipe": ("older", "tracked", {}),
    "rippled": ("layers", "rippled", {}),
    "lit": ("layers", "tracked", {"Follow Light": 1}),
}
INSERT_OPTIONS = {"tracked": [], "one layer": ["--layer=front"], "older recipe": []}  # of the command, for those cases


def make_case(source, kind, *controls, background=""):
    """Combine `controls`, which are pairs of a node's inputs and the command's options."""
    inputs = {name: value for values, _ in controls for name, value in values.items()}
    return Case(source, kind, inputs, " ".join(options for _, options in controls), background)


CONTROLS = CORE_CONTROLS | WRAP_CONTROLS | SHADOW_CONTROLS
CASES = {
    "remove": Case("layers", "remove", {"Remove back": False}, "--layer=front"),
    "color-pop": Case("layers", "color-pop", {"Pop front": False}, "--layer=back"),
    "camera": make_case("layers", REPLACE, background="gradient"),
    "camera transform": make_case("layers", REPLACE, TRANSFORM, background="gradient"),
    "frame transform": make_case("layers", REPLACE, FIXED_TO_FRAME, TRANSFORM, background="gradient"),
    **{
        f"sharp {name}": make_case("layers", REPLACE, *controls, background="sharp")
        for name, controls in {"camera": (), "enlarged": (ENLARGED,), "shrunk": (FIXED_TO_FRAME, SHRUNK)}.items()
    },
    "one layer": Case("layers", REPLACE, {"Keep back": False}, "--layer=front", "gradient"),
    "older recipe": make_case("older", REPLACE, background="gradient"),
    "defaults": make_case("layers", REPLACE, FIXED_TO_FRAME, background="sequence"),
    **{
        name: make_case("layers", REPLACE, FIXED_TO_FRAME, control, background="sequence")
        for name, control in CONTROLS.items()
    },
    "all": make_case("layers", REPLACE, FIXED_TO_FRAME, *CONTROLS.values(), background="sequence"),
    "matte defaults": make_case("matte", REPLACE, background="sequence"),
    "matte all": make_case("matte", REPLACE, *(CORE_CONTROLS | WRAP_CONTROLS).values(), background="sequence"),
    "finish matte defaults": make_case("matte", "finish"),
    "finish matte": make_case("matte", "finish", *CORE_CONTROLS.values()),
    "finish core": make_case("layers", "finish", ({}, "--layer=front --part=core"), *CORE_CONTROLS.values()),
}


def make_noisy_core(random, centre):
    """Return a premultiplied disc of random colours, with a wide, noisy edge."""
    y, x = np.mgrid[: SIZE[1], : SIZE[0]]
    distance = np.hypot(x - centre[0], y - centre[1]) + random.uniform(-1, 1, x.shape)
    return np.dstack([random.random((*x.shape, 3)), np.ones(x.shape)]) * ((14 - distance) / 5).clip(0, 1)[..., None]


def add_detail(path, random):
    """Give a layer file overlapping soft cores, overlapping shadows with cast light, and an uncertainty part."""
    parts = read_exr_parts(path)
    for name, centre in (("back", (8, 10)), ("front", (24, 20))):  # the first is cut by the frame's edge
        parts[f"{name}_core"][1][...] = make_noisy_core(random, centre)
        parts[f"{name}_shade"][1][30:, 20:60] = random.uniform(0.1, 1.4, (10, 40, 3))
    spec = oiio.ImageSpec(*SIZE, 1, "half")
    spec.attribute("name", "uncertainty")
    spec.channelnames = ("uncertainty.A",)
    parts["uncertainty"] = spec, random.random(parts["filled"][1].shape, np.float32)
    parts["rgba"][0].attribute("omnimatte/optional_parts", json.dumps(["overlay", "uncertainty"]))
    write_exr_parts(path, *zip(*parts.values(), strict=True))


def scale_clean_plate(path, gain):
    parts = read_exr_parts(path)
    parts["clean"][1][...] *= gain
    write_exr_parts(path, *zip(*parts.values(), strict=True))


def make_rippled_map():
    """Return the source column and row of each pixel, with every sub-pixel phase, and a validity that falls to 0."""
    row, column = np.float32(np.mgrid[: SIZE[1], : SIZE[0]])
    return column + 2 * np.sin(row / 5), row + 2 * np.sin(column / 7), ((110 - column) / 10).clip(0, 1)


def write_insert_inputs(directory):
    """Write a logo with soft edges, and two sets of STMaps: the engine's of `layers`, and the rippled map."""
    logo = np.zeros((SIZE[1], SIZE[0], 4), np.float32)
    logo[6:36, 20:120] = np.dstack([3 * make_background_texture(9, 100, 30), np.ones((30, 100))])
    logo = cv2.GaussianBlur(logo, None, 0.7)
    logo_arguments = {
        "logo": write_image(directory / "logo.exr", logo, "float"),
        "cropped_logo": write_image(directory / "cropped.exr", logo[:, 12:].copy(), "float"),  # which Blender centres
        "logo_offset": 6,
    }
    run_command(
        "track", directory / "layers", "--stmap", f"--reference={REFERENCE}", "--jobs=1", "-o", directory / "tracked"
    )
    column, row, validity = make_rippled_map()
    stmap = np.dstack([(column + 0.5) / SIZE[0], 1 - (row + 0.5) / SIZE[1], validity, validity])
    write_image(directory / "rippled" / f"stmap.{FRAME}.exr", stmap, "float")
    motions = {
        name: {"folder": directory / name, "first": first, "last": FRAME, "reference": REFERENCE}
        for name, first in (("tracked", FRAMES[0]), ("rippled", FRAME))
    }
    return logo_arguments | {"motions": motions, "insert_cases": INSERT_CASES}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The scenario's arguments: the stored results with their nodes' records, and the backgrounds."""
    directory, random = tmp_path_factory.mktemp("stored"), np.random.default_rng(0)
    options = {"size": SIZE, "pan": PAN, "light": (0.3, 0.4, 0.6), "omnimatte/origin": "{}"}
    write_layer_sequence(directory / "older", relief=0.1, **options)
    write_layer_sequence(directory / "layers", overlay=(0.2, 0.1, 0.1, 0.4), **options)
    for frame in FRAMES:
        add_detail(directory / "layers" / f"layers.{frame}.exr", random)
        matte = make_noisy_core(random, (120, 20))
        write_image(directory / "matte" / f"matte.{frame}.exr", matte, "half", **{"omnimatte/matte": 1})

    scale_clean_plate(directory / "layers" / f"layers.{REFERENCE}.exr", 0.5)
    shutil.copy(directory / "layers" / f"layers.{FRAMES[0]}.exr", directory / "older")  # as an update of one frame does

    sources = {}
    for name in ("layers", "older", "matte"):
        record = {"layers": [], "first": FRAMES[0], "last": FRAMES[-1], "masks": {}, "track": {}, "device": "cpu"}
        if name != "matte":
            run_command("track", directory / name, "-o", directory / f"{name}.json")
            record |= {"layers": ["back", "front"], "track": json.loads((directory / f"{name}.json").read_text())}
        sources[name] = {"directory": directory / name, "record": record}
    images = [make_background_texture(frame, *SIZE) for frame in FRAMES]
    backgrounds = {
        "gradient": write_gradient_image(directory / "gradient.exr", 300, 150),
        "sharp": write_image(directory / "sharp.exr", cv2.blur(random.random((131, 307, 3)), (2, 2)), "half"),
        "sequence": write_sequence(directory / "sequence", images, "f.{}.exr", FRAMES[0], kind="half"),
    }
    arguments = {"sources": sources, "backgrounds": backgrounds, "size": SIZE, "first": FRAMES[0], "frame": FRAME}
    return arguments | write_insert_inputs(directory)


@pytest.fixture(scope="module")
def expected_images(inputs, tmp_path_factory):
    images = {}
    for name, case in CASES.items():
        directory, effect = tmp_path_factory.mktemp("command"), "extract" if case.kind == "finish" else case.kind
        options = [*case.options.split(), "--bits=32", "--jobs=1", f"--out={directory}"]
        options += [f"--background={inputs['backgrounds'][case.background]}"] if case.background else []
        run_command("effect", effect, inputs["sources"][case.source]["directory"], *options)
        images[name] = read_image(directory / f"{effect}.{FRAME}.exr")
    return images


@pytest.fixture(scope="module")
def expected_inserts(inputs, tmp_path_factory):
    images = {}
    for name, options in INSERT_OPTIONS.items():
        directory, source = tmp_path_factory.mktemp("insert"), inputs["sources"][INSERT_CASES[name][0]]
        arguments = [
            f"--image={REFERENCE}={inputs['logo']}",
            f"--frames={FRAME}-{FRAME}",
            f"--out={directory}",
            *options,
        ]
        run_command(
            "effect", "insert", source["directory"], *arguments, "--light=0", "--blur=0", "--grain=0", "--jobs=1"
        )
        images[name] = read_image(directory / f"insert.{FRAME}.exr")
    return images


@pytest.fixture(scope="module")
def report(run_scenario, inputs, tmp_path_factory):
    cases = {name: (case.source, case.kind, case.background, case.inputs) for name, case in CASES.items()}
    return run_scenario("live_nodes", tmp_path_factory.mktemp("live_nodes"), cases=cases, **inputs)


def test_blender_accepts_the_extension(python, extension):
    (tool,) = python.parents[1].glob("lib/*/site-packages/bpy/*/scripts/addons_core/bl_pkg/cli/blender_ext.py")
    assert subprocess.run([python, tool, "validate", extension]).returncode == 0


def test_controls_have_the_engines_defaults():
    assert {control.key: control.default for control in finishing.CONTROLS} == dataclasses.asdict(Finishing())


@pytest.mark.parametrize("name", CONTROLS)
def test_control_changes_the_image(expected_images, name):
    assert np.abs(expected_images[name] - expected_images["defaults"]).max() > 0.05


@pytest.mark.parametrize("name", CASES)
def test_node_matches_the_command(report, expected_images, name):
    error = np.abs(read_image(report["work"] / f"{name}.exr") - expected_images[name])
    # On a sharp texture, single pixels differ: the node clamps the cubic filter to a smaller neighbourhood.
    assert (error[..., :3].mean() if CASES[name].background == "sharp" else error.max()) < 0.002


def composite_insert(report, image, validity=1):
    """Return the RGB of docs/inserting.md's formulas for the premultiplied `image` on the frame `FRAME` of `layers`."""
    exr_parts = read_exr_parts(report["sources"]["layers"]["directory"] / f"layers.{FRAME}.exr")
    parts = {name: np.float32(pixels) for name, (_, pixels) in exr_parts.items()}
    shade_passes = [np.ones_like(parts["clean"]), parts["back_shade"], parts["front_shade"]]
    alpha = image[..., 3:]
    relit = image[..., :3] / np.where(alpha, alpha, 1) * np.min(shade_passes, 0) * np.max(shade_passes, 0)
    for name in ("back_overlay", "back_core", "front_overlay", "front_core"):
        relit = parts[name][..., :3] + relit * (1 - parts[name][..., 3:])
    return parts["rgba"][..., :3] + (relit - parts["rgba"][..., :3]) * alpha * validity


def test_insert_is_fixed_to_the_frame_until_its_motion_is_computed(report):
    expected = composite_insert(report, read_image(report["logo"]))
    assert np.abs(read_image(report["work"] / "insert untracked.exr")[..., :3] - expected).max() < 0.002
    assert report["insert"]["warnings"] == [
        "The insert is fixed to the frame: press Compute Motion",
        "",
        f"Out of date: the motion is from frame {REFERENCE}",
    ]


def test_insert_samples_stmap_within_a_twentieth_of_a_pixel(report):
    logo, (column, row, validity) = read_image(report["logo"]), make_rippled_map()
    actual = read_image(report["work"] / "insert rippled.exr")[..., :3]

    def compute_error(x_shift, y_shift):
        sampled = cv2.remap(logo, column + x_shift, row + y_shift, cv2.INTER_CUBIC).clip(0, [np.inf] * 3 + [1])
        return np.abs(actual - composite_insert(report, sampled, validity[..., None])).mean()

    shifts = [(0.1, 0), (-0.1, 0), (0, 0.1), (0, -0.1)]
    assert compute_error(0, 0) < min(0.002, *(compute_error(*shift) for shift in shifts))


@pytest.mark.parametrize("name", INSERT_OPTIONS)
def test_insert_matches_the_command(report, expected_inserts, name):
    error = np.abs(read_image(report["work"] / f"insert {name}.exr") - expected_inserts[name])
    # The command keeps the plate under an opaque core, and this plate does not show the cores of `add_detail`.
    parts = read_exr_parts(report["sources"][INSERT_CASES[name][0]]["directory"] / f"layers.{FRAME}.exr")
    error = error[np.maximum(parts["back_core"][1], parts["front_core"][1])[..., 3] < 0.99]
    assert error.mean() < 0.0005 and error.max() < 0.03


def test_insert_follows_the_light(report):
    """The reference frame's clean plate is half as bright. The window is clear of the layers and the logo's edge."""
    unlit, lit = (read_image(report["work"] / f"insert {name}.exr")[10:28, 64:100, :3] for name in ("tracked", "lit"))
    assert np.abs(lit / unlit - 2).max() < 0.05


def test_insert_keeps_one_full_precision_stmap_for_each_node(report):
    assert report["insert"]["precision"] == ["FULL", False] and report["insert"]["stmap_count"] == 2


def test_insert_panel_has_its_controls(report):
    assert {"reference_frame", "omnimatte.compute_motion", "omnimatte.track_region"} <= set(report["insert"]["drawn"])
    assert "to Plane Region" in report["insert"]["no_region"]


def test_saved_nodes_render_identically_without_addon(report, run_scenario, tmp_path):
    arguments = {"blend": report["work"] / "nodes.blend", "nodes": report["saved_nodes"], "frame": FRAME}
    assert not run_scenario("without_addon", tmp_path, **arguments)["has_addon"]
    assert {"all", "matte all", "finish core"} <= set(report["saved_nodes"])
    for name in report["saved_nodes"]:
        assert np.array_equal(read_image(tmp_path / f"{name}.exr"), read_image(report["work"] / f"{name}.exr"))


def test_uncertainty_tints_the_clean_plate(report):
    parts = read_exr_parts(report["sources"]["layers"]["directory"] / f"layers.{FRAME}.exr")
    clean, uncertainty = (np.float32(parts[name][1]) for name in ("clean", "uncertainty"))
    tinted = clean + (settings.UNCERTAINTY_TINT - clean) * uncertainty * settings.UNCERTAINTY_OPACITY
    assert np.array_equal(read_image(report["work"] / "Uncertainty Map.exr")[..., :1], uncertainty)
    assert np.allclose(read_image(report["work"] / "Uncertainty View.exr")[..., :3], tinted, atol=1e-5)


def test_older_layers_have_no_outputs_for_missing_parts(report):
    missing_outputs = set(report["outputs"]["layers"]) - set(report["outputs"]["older"])
    assert missing_outputs == {"back_overlay", "front_overlay", "Uncertainty Map", "Uncertainty View"}


def test_new_split_keeps_the_values_and_links_of_replace_background(report):
    replaced = report["replaced"]
    parts = [f"{name}_{part}" for name in ("back", "front") for part in ("shade", "overlay", "core")]
    assert replaced["direct"] == dict.fromkeys(["Clean", *parts], "source") | {"New Background": "background"}
    assert replaced["values"] == [False, 2, 3]
    assert replaced["corrected"]["front"] == "correction" and "front_overlay" not in replaced["corrected"]


def test_corner_pins_follow_the_camera(report):
    source = report["sources"]["layers"]
    shift = PAN * (FRAME - source["record"]["track"]["reference"])
    clean = np.float32(read_exr_parts(source["directory"] / f"layers.{FRAME}.exr")["clean"][1])
    for stabilize, moved in ((True, np.roll(clean, shift, 1)), (False, np.roll(clean, -shift, 1))):
        error = np.abs(read_image(report["work"] / f"pin.{stabilize}.exr")[..., :3] - moved)[4:-4, 24:-24].mean()
        assert error < 0.25 * np.abs(clean - moved)[4:-4, 24:-24].mean()


def test_retime_passes_its_speed_and_interpolation(report):
    assert report["retime_requests"] == [
        ["--offset=0", "--speed=0.5"],  # as earlier releases stored it, so that their renders are not out of date
        ["--offset=0", "--speed-curve=1001=-1"],
        ["--offset=-1", "--speed-curve=1000=1,1002=1,1003=0.5,1004=0", "--interpolation=motion"],
    ]


def test_pickers_give_a_valid_protect_and_order_after_each_edit(report):
    pickers = report["pickers"]
    assert "no object named 'cat'" in pickers["errors"][0] and "no layer named 'cat'" in pickers["errors"][1]
    assert pickers["protect"] == ["--protect=extra"]
    assert pickers["move"] == ["--order=dog hero", "--protect=extra"]
    assert pickers["rename"] == ["--order=dog knight", "--protect=walker"]
    assert pickers["unprotect"] == ["--order=walker dog knight"]
    assert pickers["disconnect"] == ["--order=walker knight"]
    assert pickers["estimate"] == []


def test_released_nodes_keep_their_typed_protect_and_order(report):
    """released_nodes.blend is stored data: never regenerate it. Order dates from 0.3.0, and Protect from 0.6.0."""
    released = report["released"]
    assert len(released["options"]) == 14 and released["signature"] == "0ac31cac01a4"  # as 0.14.0 computed it
    for version, options in released["options"].items():
        minor_version, picked = int(version.split(".")[1]), released["picked"][version]
        if minor_version >= 6:
            assert options == ["--order=dog, hero", "--protect=extra"]
            assert picked == ["--order=hero dog", "--protect=extra"]
        elif minor_version >= 3:
            assert options == ["--order=dog,extra, hero"] and picked == ["--order=dog hero extra"]
        else:
            assert options == [] and picked == ["--order=hero dog extra"]


def test_shapes_and_fill_controls_reach_the_engine(report):
    shapes = report["shapes"]
    tracked = {"--erase=obj1=1001=erase/shape_2", "--include=obj1=1002=include/obj1"}
    controls = {"--erase-grow=2", "--erase-feather=1.5", "--fill-source=fill_source", "--fill-seed=7"}
    assert shapes["erase only"] == ["--erase=erase=erase/shape_1"]
    assert set(shapes["all"]) == {*shapes["erase only"], *tracked, *controls, "--exclude=1003=exclude"}
    assert set(shapes["edited"]) == {*tracked, *controls, "--exclude=exclude"}
    assert "not an erase, include or exclude" in shapes["untrackable"] and "name of another" in shapes["duplicate"]
    operators = {f"omnimatte.{name}" for name in ("track_shape", "protect_object", "move_layer", "export_fill")}
    assert {"layer", "frame", "erase_grow", "fill_seed", *operators} <= set(shapes["drawn"])


def test_matte_panel_offers_its_effects(report):
    assert report["drawn"].count("omnimatte.add_effect") == 2
