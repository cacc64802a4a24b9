"""Checks Omnimatte in a real NUKE. After install.py, run:  nuke -t plugin/nuke_selftest.py

It splits a small generated shot, and compares every view, the Break Out tree and each effect with the engine's own
files. It repeats that on layers as 0.12.1 stored them. It compares each finishing control, the background's placement,
a speed curve, a matte and an insert with the command too. It then tries a frame, updates a range, paints, writes a farm
job and runs it, upgrades an old node, and erases from a panning shot. It needs more nodes than Non-commercial and Indie
allow to Python.
"""

from __future__ import annotations

import struct
import sys
import tempfile
from pathlib import Path
from typing import Any, Sequence

import nuke
from omnimatte_plugin.in_nuke import host, splitting
from omnimatte_plugin.in_nuke.layout import CLEAN_INPUT, FILL_PAINT_INPUT, OVERRIDE_INPUTS, REGION_INPUT

FIRST, LAST, FRAME = 1001, 1008, 1004
WIDTH, HEIGHT = 256, 144
ON_OBJECT, OFF_OBJECT = (110.5, 70.5), (230.5, 130.5)
GRID = [(x + 0.5, y + 0.5) for x in range(10, WIDTH, 20) for y in range(10, HEIGHT, 20)]
# A row through the object and a column through it and its shadow, which cross the edges that finishing changes.
GRID += [(x + 0.5, 70.5) for x in range(80, 140)] + [(110.5, y + 0.5) for y in range(10, 115)]
RED = (0.8, 0.05, 0.05)
GREEN = (0.05, 0.8, 0.05)
PAN = 2.5  # pixels per frame, to the right
RGB = ("red", "green", "blue")
# The channels of the layered EXR that each view puts in rgb.
VIEW_CHANNELS = {
    "plate": [f"rgba.{channel}" for channel in RGB],
    "clean": [f"clean.{channel}" for channel in RGB],
    "layer": [f"hero.{channel}" for channel in RGB],
    "core": [f"hero_core.{channel}" for channel in RGB],
    "effects": [f"hero_fx.{channel}" for channel in RGB],
    "shade": [f"hero_shade.{channel}" for channel in RGB],
    "matte": ["hero.alpha"] * 3,
    "filled": ["filled.alpha"] * 3,
}
EXACT_TOLERANCE, WARP_TOLERANCE = 0.002, 0.02  # NUKE's warps use another filter than the engine's
# Knobs, each with an option of the same name. A size of 7.5 is one pixel of this plate.
CORE_CASES = [
    {"choke": "20"},
    {"choke": "-20"},
    {"feather": "40"},
    {"black_point": "0.2", "white_point": "0.8", "edge_extend": "60"},
    {"despill": "0.7", "spill_color": "1 0.2 0"},
]
BACKGROUND_CASES = [
    {"light_wrap": "1", "light_wrap_size": "50"},
    {"shadow_density": "1.5", "shadow_softness": "50"},
    {"background_offset": "2"},
]
failures: list[str] = []


def sample_colour(node: Any, point: tuple[float, float], frame: int = FRAME) -> list[float]:
    return [node.sample(f"rgba.{channel}", *point, 1, 1, frame) for channel in RGB]


def sample_grid(node: Any, channels: Sequence[str] = VIEW_CHANNELS["plate"]) -> list[float]:
    return [node.sample(channel, *point, 1, 1, FRAME) for point in GRID for channel in channels]


def report_check(description: str, passed: bool) -> None:
    print("ok  " if passed else "FAIL", description)
    if not passed:
        failures.append(description)


def is_close(actual: Sequence[float], expected: Sequence[float], tolerance: float = EXACT_TOLERANCE) -> bool:
    return all(abs(value - expected_value) <= tolerance for value, expected_value in zip(actual, expected))


def create_node(node_class: str, *inputs: Any, **knobs: Any) -> Any:
    for selected in nuke.selectedNodes():
        selected.setSelected(False)
    node: Any = nuke.createNode(node_class, inpanel=False)
    for index, source in enumerate(inputs):
        node.setInput(index, source)
    for name, value in knobs.items():
        node[name].fromScript(str(value))
    return node


def create_read(path: Path) -> Any:
    node = create_node("Read", first=FIRST, last=LAST, raw=True)
    node["file"].setValue(path.as_posix())
    return node


def run_engine(node: Any, subcommand: Sequence[str], arguments: Sequence[str]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    host.SESSION.run_job(node, lambda job: job.run_persistent_engine(subcommand, arguments), result.update)
    return result


def list_result_files(node: Any) -> list[Path]:
    return sorted(Path(node["result"].value()).parent.glob("layers.*.exr"))


def is_stale(node: Any) -> bool:
    splitting.update_stale_warning(host.SESSION, node)
    return "Out of date" in node["stale"].value()


def check_views(node: Any, layers_read: Any, label: str) -> None:
    for view, channels in VIEW_CHANNELS.items():
        node["view"].setValue(view)
        report_check(f"the {view} view of {label}", is_close(sample_grid(node), sample_grid(layers_read, channels)))
    node["view"].setValue("uncertainty")
    has_map = is_close(sample_grid(node, ["rgba.alpha"]), sample_grid(layers_read, ["uncertainty.alpha"]))
    report_check(f"the uncertainty view of {label}", has_map)


def check_against_command(
    effect: Any, name: str, options: Sequence[str], label: str, tolerance: float = EXACT_TOLERANCE
) -> None:
    """Compare the gizmo `effect` with `omnimatte effect NAME OPTIONS` on the result of the node that is its input."""
    node = effect.input(0)
    source_directory = Path(node["result"].value()).parent
    output_directory = tempfile.mkdtemp(dir=source_directory.parent)
    result = run_engine(node, ["effect", name], [*options, f"--out={output_directory}", str(source_directory)])
    expected = create_read(Path(result["path"]))
    report_check(f"{name} {label}", is_close(sample_grid(effect), sample_grid(expected), tolerance))


def format_options(knobs: dict[str, str]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value.replace(' ', ',')}" for name, value in knobs.items()]


def check_effects(node: Any, background_path: Path, label: str) -> None:
    background_option = f"--background={background_path}"
    cases: list[tuple[str, dict[str, int], str, list[str]]] = [
        ("Remove", {}, "remove", []),
        ("ColorPop", {}, "color-pop", []),
        ("ReplaceBackground", {}, "replace-background", [background_option]),
        ("Retime", {"offset": 3}, "retime", ["--layer=hero", "--offset=3"]),
        ("Strobe", {"interval": 3}, "strobe", ["--interval=3"]),
    ]
    for gizmo, knobs, name, options in cases:
        inputs = [node, create_read(background_path)] if background_option in options else [node]
        effect = create_node(f"Omnimatte{gizmo}", *inputs, **knobs)
        host.press("strobe" if name == "strobe" else "load", effect)
        tolerance = WARP_TOLERANCE if name in ("replace-background", "retime") else EXACT_TOLERANCE
        check_against_command(effect, name, options, f"on {label}", tolerance)


def check_replace_background(node: Any, background_path: Path, label: str) -> None:
    """Check each control on the layers or the matte of `node`."""
    cases = [(knobs, EXACT_TOLERANCE) for knobs in CORE_CASES + BACKGROUND_CASES]
    for knobs, tolerance in [*cases, ({"scale": "1.5", "offset": "30 -20"}, WARP_TOLERANCE)]:
        options = format_options({"placement": "frame", **knobs})
        effect = create_node(
            "OmnimatteReplaceBackground", node, create_read(background_path), placement="frame", **knobs
        )
        host.press("load", effect)
        arguments = [*options, f"--background={background_path}"]
        check_against_command(effect, "replace-background", arguments, f"{' '.join(options)} on {label}", tolerance)


def check_retime(node: Any) -> None:
    for gizmo, button, name in (("Retime", "load", "retime"), ("Strobe", "strobe", "strobe")):
        effect = create_node(f"Omnimatte{gizmo}", node, choke=20, feather=40)
        host.press(button, effect)
        check_against_command(effect, name, ["--choke=20", "--feather=40"], "with finishing", WARP_TOLERANCE)
    effect = create_node("OmnimatteRetime", node, speed=f"{{curve L x{FIRST} 0.1 x{LAST} 3}}")
    host.press("load", effect)
    check_against_command(effect, "retime", [f"--speed-curve={FIRST}=0.1,{LAST}=3"], "by a curve", WARP_TOLERANCE)
    for offset, is_whole_frame in ((1, True), (0, False)):
        nearest, motion = (
            create_node("OmnimatteRetime", node, speed=0.5, offset=offset, interpolation=method)
            for method in ("nearest", "motion")
        )
        host.press("load", nearest)
        host.press("load", motion)
        is_same = is_close(sample_grid(motion), sample_grid(nearest), WARP_TOLERANCE)
        report_check(f"OFlow {'keeps a whole' if is_whole_frame else 'makes a new'} frame", is_same == is_whole_frame)


def check_matte(plate: Any, mask: Any, background_path: Path, directory: Path) -> None:
    node = create_node("Omnimatte", plate, mask, input_range=False, first=FIRST, last=LAST)
    node["mode"].setValue("matte from mask")
    node["folder"].setValue(directory.as_posix())
    host.press("split", node)
    check_replace_background(node, background_path, "a matte")
    effect = create_node("OmnimatteReplaceBackground", node, create_read(background_path))
    host.press("load", effect)
    report_check("the camera is tracked behind a matte", not effect["matted"].value())
    for knobs in CORE_CASES:
        options = format_options(knobs)
        check_against_command(create_node("OmnimatteFinish", node, **knobs), "extract", options, " ".join(options))

    # NUKE scales a Dilate's size in proxy mode, so the expression that sets it must not.
    size_knob = create_node("OmnimatteFinish", node, choke=-30).node("ChokeLower")["size"]
    nuke.root()["proxy"].setValue(True)
    report_check("finishing sizes are scaled once in proxy mode", size_knob.getValueAt(FRAME, 0) == 4)
    nuke.root()["proxy"].setValue(False)


def write_background(source: Any, directory: Path) -> Path:
    """Render a smooth background whose blue rises from frame to frame, and return its pattern."""
    formulas = {"expr0": "x / width", "expr1": "y / height", "expr2": f"(frame - {FIRST}) / {LAST - FIRST}"}
    gradient = create_node("Expression", source)
    for name, formula in formulas.items():
        gradient[name].setValue(formula)
    write, pattern = create_node("Write", gradient, channels="rgb", raw=True), directory / "background.####.exr"
    write["file"].setValue(pattern.as_posix())
    nuke.execute(write, FIRST, LAST)
    return pattern


def copy_as_stored(paths: Sequence[Path], directory: Path) -> Path:
    """Copy layers with `nuke/full_layer_names` = 0, as 0.12.1 wrote them from a NUKE plate. Return their pattern."""
    attribute = b"nuke/full_layer_names\0int\0" + struct.pack("<i", 4)
    directory.mkdir()
    for path in paths:
        content = path.read_bytes().replace(attribute + struct.pack("<i", 1), attribute + struct.pack("<i", 0))
        (directory / path.name).write_bytes(content)
    return directory / "layers.####.exr"


def check_pixels(node: Any, background_path: Path, directory: Path) -> None:
    """Check the views and effects on the node's layers, and on a copy as 0.12.1 stored them."""
    pattern = node["result"].value()
    layers_read = create_read(Path(pattern))
    layers = {"clean", "hero", "hero_core", "hero_fx", "hero_shade", "hero_overlay", "filled", "uncertainty"}
    report_check("a plain Read names the layers", layers <= set(nuke.layers(layers_read)))
    report_check("the node has the layers as channels", layers <= set(nuke.layers(node)))

    stored_pattern = copy_as_stored(list_result_files(node), directory / "stored").as_posix()
    for label, files in (("stored layers", stored_pattern), ("new layers", pattern)):
        node["result"].setValue(files)
        check_views(node, layers_read, label)
        check_effects(node, background_path, label)


def check_pasted_nodes(node: Any) -> None:
    downstream = create_node("Dot", node)
    node.selectOnly()
    host.press("break_out", node)
    merge = nuke.toNode("Merge_hero_core")
    report_check("the Break Out tree rebuilds the plate", is_close(sample_grid(merge), sample_grid(node.input(0))))
    node.selectOnly()
    host.press("export_track", node)
    corner_pin: Any = nuke.toNode("OmnimatteTrack")
    report_check("the corner pin", is_close(corner_pin["from3"].valueAt(LAST), (WIDTH, HEIGHT), 1))
    report_check("pasting keeps the downstream link", downstream.input(0).name() == node.name())


def check_update(node: Any, mask: Any) -> None:
    old_paths = list_result_files(node)
    report_check("a new result is not out of date", not is_stale(node))
    mask["color"].setValue(0.95)
    report_check("an upstream change makes it out of date", is_stale(node))
    host.press("paint", node)
    report_check("Paint This Frame connects a RotoPaint", node.input(CLEAN_INPUT).Class() == "RotoPaint")
    node["update_first"].setValue(FRAME)
    node["update_last"].setValue(FRAME + 1)
    host.press("update", node)
    changed = [old.name for old, new in zip(old_paths, list_result_files(node)) if old.read_bytes() != new.read_bytes()]
    report_check("an update keeps the other frames", changed == [f"layers.{FRAME}.exr", f"layers.{FRAME + 1}.exr"])


def check_farm(node: Any) -> None:
    host.press("farm", node)
    version_directory = max(list_result_files(node)[0].parents[1].glob("v*"))
    report_check("Farm writes a job", (version_directory / "job" / "template.json").is_file())
    inputs_directory = version_directory / "inputs"
    arguments = [f"--mask=hero={inputs_directory / 'masks' / 'hero'}", f"--out={version_directory}"]
    run_engine(node, ["split"], [*arguments, f"--frames={FIRST}-{LAST}", str(inputs_directory / "plate")])
    host.press("pick_up", node)
    report_check("Pick Up loads its result", list_result_files(node)[0].parent == version_directory)


def check_upgrade(node: Any) -> None:
    name, downstream, expected = node.name(), create_node("Dot", node), sample_grid(node)
    node["release"].setValue(1)
    host.press("discard_try", node)
    new_node = downstream.input(0)
    is_replaced = new_node.name() == name and new_node["release"].value() > 1 and new_node["name1"].value() == "hero"
    report_check("an old node is replaced", is_replaced)
    report_check("the new node has the same pixels", is_close(sample_grid(new_node), expected))


def create_box(source: Any, area: str, colour: Sequence[float] = (1, 1, 1)) -> Any:
    """Return an opaque rectangle on transparent black, in the format of `source`."""
    return create_node("Rectangle", source, area=area, color=" ".join(map(str, (*colour, 1))), replace=True)


def measure_green_centre(node: Any, y: float, frame: int) -> float:
    """Return the x of the centre of the green in row `y`, to a fraction of a pixel."""
    columns = [x + 0.5 for x in range(WIDTH)]
    colours = [sample_colour(node, (x, y), frame) for x in columns]
    weights = [max(green - red, 0) for red, green, _ in colours]
    return sum(weight * x for weight, x in zip(weights, columns)) / max(sum(weights), 1e-9)


def check_insert_shadow(node: Any, directory: Path) -> None:
    """Compare an insert under the object and its shadow with the command's."""
    image, path = create_box(node, "60 10 170 90", GREEN), directory / "insert.exr"
    write = create_node("Write", image, channels="rgba", raw=True)
    write["file"].setValue(path.as_posix())
    nuke.execute(write, FIRST, FIRST)
    effect = create_node("OmnimatteInsert", node, image, key_frame1=FIRST, light=0)
    host.press("compute_motion", effect)
    options = [f"--image={FIRST}={path}", "--light=0", "--blur=0", "--grain=0"]
    check_against_command(effect, "insert", options, "under the object and its shadow", 0.1)


def check_insert_motion(node: Any) -> None:
    """Check the STMaps' convention and the corner pin against the known pan of the plate of `node`."""
    shift = PAN * (LAST - FRAME)
    effect = create_node("OmnimatteInsert", node, create_box(node, "150 100 170 120", GREEN), key_frame1=FRAME)
    host.press("compute_motion", effect)
    report_check("an insert follows the pan", abs(measure_green_centre(effect, 110.5, LAST) - 160 - shift) < 0.25)
    lowest_row, row_below = (sample_colour(effect, (160 + shift, y), LAST) for y in (100.5, 99.5))
    report_check("an insert keeps its rows", is_close(lowest_row, GREEN, 0.1) and row_below[1] < row_below[0] + 0.1)
    host.press("paint_image2", effect)
    report_check("new paint is transparent", not any(sample_grid(effect.input(2), ["rgba.alpha"])))
    effect.setInput(REGION_INPUT, create_box(node, "120 20 220 120"))
    host.press("track_region", effect)
    corner_pin: Any = nuke.toNode("OmnimattePlane")
    report_check("a region's corner pin", is_close(corner_pin["to1"].valueAt(LAST), (120 + shift, 20), 0.5))


def check_fill_paint(node: Any) -> None:
    host.press("paint_fill", node)
    roto_paint = node.input(FILL_PAINT_INPUT)
    report_check("Paint Key Frame keeps the hole as alpha", set(sample_grid(roto_paint, ["rgba.alpha"])) == {0, 1})
    area, colour = f"0 0 {WIDTH} {HEIGHT}", " ".join(map(str, (*GREEN, 1)))
    node.setInput(FILL_PAINT_INPUT, create_node("Rectangle", roto_paint, area=area, color=colour, output="rgb"))
    host.press("split", node)
    report_check("paint on the fill comes back", is_close(sample_colour(node, (60.5, 60.5)), GREEN, 0.1))


def check_panning_shot(background: Any, directory: Path) -> None:
    """Erase a red stain from a pan, by a shape on one frame, and use the result for the fill and an insert."""
    texture = create_node("Noise", background, size=12, output="rgb", replace=True)
    stained = create_node("Rectangle", texture, area="50 50 70 70", color=" ".join(map(str, (*RED, 1))))
    motion = f"{{curve L x{FIRST} {PAN * (FIRST - FRAME)} x{LAST} {PAN * (LAST - FRAME)}}} 0"
    plate = create_node("Transform", stained, translate=motion, black_outside=False)
    node = create_node("Omnimatte", plate, input_range=False, first=FIRST, last=LAST, view="clean", erase_grow=3)
    node["folder"].setValue(directory.as_posix())
    nuke.frame(FRAME)
    host.press("draw_erase1", node)
    report_check("a new Roto is empty", not any(sample_grid(node.input(OVERRIDE_INPUTS["erase1"]), ["rgba.alpha"])))
    node.setInput(OVERRIDE_INPUTS["erase1"], create_box(plate, "50 50 70 70"))
    node["erase1_tracked"].setValue(True)
    host.press("split", node)
    red, green, _ = sample_colour(node, (68.5 + PAN * (LAST - FRAME), 60.5), LAST)
    report_check("a tracked shape is erased", abs(red - green) < 0.1)
    report_check("the Layers tab lists its layer", node["row1_name"].value() == "erase" and node["row1_back"].visible())
    check_insert_motion(node)
    check_fill_paint(node)


def main(directory: Path) -> None:
    nuke.addFormat(f"{WIDTH} {HEIGHT} 1 omnimatte_selftest")
    background = create_node("CheckerBoard2", format="omnimatte_selftest", boxsize=23)
    background = create_node("Shuffle", background, out="forward")  # a layer that must pass through
    area = f"{{curve x{FIRST} 20 x{LAST} 195}} 40 {{curve x{FIRST} 50 x{LAST} 225}} 100"
    shadow = create_node("Rectangle", background, area=area.replace(" 40 ", " 22 "), color=0, opacity=0.5, output="rgb")
    plate = create_node("Rectangle", shadow, area=area, color=" ".join(map(str, (*RED, 1))))
    mask = create_node("Rectangle", create_node("Shuffle", background, alpha="black"), area=area, output="alpha")
    node = create_node("Omnimatte", plate, mask, name1="hero", input_range=False, first=FIRST, last=LAST)
    node["folder"].setValue(directory.as_posix())
    nuke.frame(FRAME)
    host.press("this_frame", node)
    report_check("This Frame writes one frame", len(list_result_files(node)) == 1)
    host.press("split", node)

    report_check("the plate passes through", is_close(sample_grid(node), sample_grid(plate)))
    report_check("the plate's other layers pass through", "forward" in nuke.layers(node))
    report_check("the layers' metadata passes through", "exr/omnimatte/layers" in node.metadata())
    for view, expected in (("clean", sample_colour(background, ON_OBJECT)), ("core", RED), ("matte", (1, 1, 1))):
        node["view"].setValue(view)
        report_check(
            f"the {view} view is right on the object", is_close(sample_colour(node, ON_OBJECT), expected, 0.05)
        )
    outside_colour = sample_colour(node, OFF_OBJECT, LAST + 9)
    report_check("the plate is shown outside the range", is_close(outside_colour, sample_colour(plate, OFF_OBJECT)))

    background_path = write_background(background, directory)
    check_pixels(node, background_path, directory)
    check_replace_background(node, background_path, "layers")
    check_retime(node)
    check_insert_shadow(node, directory)
    check_matte(plate, mask, background_path, directory / "matte")
    check_pasted_nodes(node)
    node["view"].setValue("clean")
    check_update(node, mask)
    check_farm(node)
    check_upgrade(node)
    check_panning_shot(background, directory / "pan")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        main(Path(scratch_directory))
        nuke.scriptClear()
    print(f"{len(failures)} failed" if failures else "All passed", "in NUKE", nuke.NUKE_VERSION_STRING)
    sys.exit(bool(failures))
