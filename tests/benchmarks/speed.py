"""Time every command on one shot, against an earlier commit and against the cost of its file input and output alone.

usage: python tests/benchmarks/speed.py PLATE MASKS [--size WxH]... [--count FRAMES] [--movie] [--objects N]
                                        [--task NAME]... [--against COMMIT] [--runs 3] [--blender PYTHON_WITH_BPY]

Each --size enlarges the shot, with 1% grain, to half-float EXRs or a ProRes --movie. Without one, it keeps its size.
The I/O floor of a split or a matte is the time to read its plates and write the same EXRs, on two threads. That of
`effect-remove` on a movie is FFmpeg's transcode of the plate to ProRes. Times are medians. The effects run on the last
split. For a commit without the command `remove`, that task is its `split` plus its `effect remove`. `insert` carries a
ninth of the frame, on stored motion.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from statistics import median
from typing import NamedTuple

import av
import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from measurement import ROOT, Measurement, measure_cli, measure_process, prepare_engines
from omnimatte.media import movie_writer
from omnimatte.media.colour import encode_srgb_preview
from omnimatte.media.sources import open_clip
from omnimatte.shot.inputs import Inputs
from shots import add_grain, open_shot, parse_size, read_resized_frame, write_mask_frame, write_plate_frame
from support import read_exr_parts, write_exr_parts, write_image

FLOOR_SAMPLE_COUNT = 6  # frames on which the I/O floor is measured
EFFECTS = ("effect-remove", "extract", "color-pop", "replace-background", "insert", "retime", "strobe")
TASKS = ("split", "remove", *EFFECTS, "preview", "matte", "select", "python")
API_SCRIPT = "import omnimatte, sys; omnimatte.split(sys.argv[1], dict(zip('abcdefgh', sys.argv[3:])), sys.argv[2])"


class Shot(NamedTuple):
    plate: Path
    masks: list[Path]  # one for each object
    box_prompt: str  # around the first object, on the first frame
    background: Path  # for `replace-background`
    key_image: str  # for `insert`


def run_in_subprocess(function, *arguments):
    """Keep this process small: a command's peak memory is never reported below that of its parent."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_io_floor(plate, output_directory):
    """Return the seconds to read `plate` and write the EXRs of `output_directory`, extrapolated from a sample."""
    clip = open_clip(plate)
    paths = sorted(output_directory.glob("*.exr"))
    frame_indices = np.linspace(0, len(paths) - 1, FLOOR_SAMPLE_COUNT).astype(int)
    sampled_parts = [read_exr_parts(paths[index]).values() for index in frame_indices]

    def copy_frame(sample_index):
        clip.read(clip.frames[frame_indices[sample_index]])
        specs, images = zip(*sampled_parts[sample_index], strict=True)
        write_exr_parts(output_directory / f"floor{sample_index}.tmp", specs, images)

    with ThreadPoolExecutor(2) as pool:
        start_time = time.monotonic()
        list(pool.map(copy_frame, range(FLOOR_SAMPLE_COUNT)))
    return (time.monotonic() - start_time) / FLOOR_SAMPLE_COUNT * len(paths)


def measure_transcode(plate, output_path):
    """Return the seconds for `ffmpeg -i PLATE -c:v prores_ks -profile:v hq`, run through the same libraries."""
    start_time = time.monotonic()
    with av.open(str(plate)) as source, av.open(str(output_path), "w") as target:
        decoder = source.streams.video[0]
        encoder = target.add_stream("prores_ks", 24, {"profile": "hq"})
        encoder.width, encoder.height, encoder.pix_fmt = decoder.width, decoder.height, "yuv422p10le"
        decoder.thread_type = encoder.thread_type = "AUTO"
        for frame in (*source.decode(decoder), None):  # None flushes the encoder
            target.mux(encoder.encode(frame))
    return time.monotonic() - start_time


def write_enlarged_shot(inputs: Inputs, size, directory, object_count, as_movie):
    """Return the paths of the plate and of each object's masks. Further objects are shifted copies of the first."""
    rng = np.random.default_rng(0)
    frames = inputs.plate.frames
    mask_directories = [directory / f"masks{index}" for index in range(object_count)]

    def render_frame(frame):
        """Write the frame's masks, and return its plate."""
        colour = original = read_resized_frame(inputs, frame, size)
        mask = cv2.resize(inputs.read_masks(frame)[:-1].max(0), size)
        for index, mask_directory in enumerate(mask_directories):
            shift = index * size.width // (object_count + 1)
            shifted_mask = np.roll(mask, shift, 1)
            colour = colour + (np.roll(original, shift, 1) - colour) * shifted_mask[..., None]
            write_mask_frame(mask_directory, frame, shifted_mask)
        return add_grain(colour, rng)

    if as_movie:
        plate = directory / "plate.mov"
        movie_format = movie_writer.MovieFormat(Fraction(24), bits=10, chroma="422")
        images = (encode_srgb_preview(render_frame(frame)) / np.float32(255) for frame in frames)
        video_frames = (movie_writer.convert_to_video_frame(image, plate, movie_format) for image in images)
        movie_writer.write_movie(plate, video_frames, len(frames), movie_format, "")
    else:
        plate = directory / "plate"
        for frame in frames:
            write_plate_frame(plate, frame, render_frame(frame))
    return plate, mask_directories


def prepare_shot(options, requested_size, directory):
    inputs = open_shot(options.plate, options.masks, options.count)
    first_frame = inputs.plate.frames[0]
    size = requested_size or inputs.plate.size
    plate, masks = options.plate, [options.masks]
    if requested_size or options.count or options.movie or options.objects > 1:
        plate, masks = write_enlarged_shot(inputs, size, directory, options.objects, options.movie)
    flipped_frame = np.float32(inputs.plate.read(first_frame)[::-1, :, :3])
    background = write_image(directory / "background.png", encode_srgb_preview(flipped_frame) / 255)
    mask = cv2.resize(inputs.read_masks(first_frame)[0], size)
    left, top, width, height = cv2.boundingRect(np.uint8(mask > 0.5))
    box_prompt = f"object={open_clip(plate).frames[0]}:{left},{top},{left + width},{top + height}"
    patch = np.zeros((*size[::-1], 4), np.float32)
    window = np.s_[size.height // 2 : 5 * size.height // 6, size.width // 3 : 2 * size.width // 3]
    patch[window] = cv2.cvtColor(cv2.resize(flipped_frame, size), cv2.COLOR_RGB2RGBA)[window]
    key_image = f"{open_clip(plate).frames[0]}={write_image(directory / 'patch.exr', patch, 'half')}"
    return Shot(plate, masks, box_prompt, background, key_image)


def run_task(task, shot, results_directory, engine_directory):
    """Return the task's `Measurement`. Its output is `results_directory/TASK`."""
    output_directory = results_directory / task
    shutil.rmtree(output_directory, ignore_errors=True)
    if task == "python":
        command = [sys.executable, "-c", API_SCRIPT, shot.plate, output_directory, *shot.masks]
        return measure_process(command, engine_directory)
    layers = results_directory / "split"
    shot_arguments = [shot.plate, *(f"--mask=object{index}={path}" for index, path in enumerate(shot.masks))]
    arguments = {
        "split": shot_arguments,
        "remove": shot_arguments,
        "matte": [shot.plate, "--mask", shot.masks[0]],
        "select": [shot.plate, "--box", shot.box_prompt],
        "replace-background": [layers, "--background", shot.background],
        "insert": [layers, "--image", shot.key_image],
        "retime": [layers, "--offset=5"],
    }.get(task, [layers])
    subcommand = ["effect", task.removeprefix("effect-")] if task in EFFECTS else [task]
    is_movie = task.endswith("remove") and shot.plate.is_file()  # a removal has the plate's form
    output = output_directory / "removed.mov" if is_movie else output_directory
    if task == "insert":  # the first run tracks, and the second is measured
        measure_cli(*subcommand, *arguments, "-o", output, engine_directory=engine_directory)
    return measure_cli(*subcommand, *arguments, "-o", output, engine_directory=engine_directory)


def measure_tasks(tasks, shot, results_directory, engine_directory):
    """Yield each task's `Measurement`, or None if the engine lacks it. `split` must precede the tasks that read it."""
    measurements = {}
    for task in tasks:
        if task == "remove" and not (engine_directory / "omnimatte/cli/remove.py").exists():
            steps = measurements["split"], run_task("effect-remove", shot, results_directory, engine_directory)
            seconds, cpu_seconds = sum(step.seconds for step in steps), sum(step.cpu_seconds for step in steps)
            yield Measurement({}, seconds, max(step.peak_memory_gb for step in steps), cpu_seconds)
        elif task == "insert" and not (engine_directory / "omnimatte/effects/insert").exists():
            yield None
        else:
            measurements[task] = run_task(task, shot, results_directory, engine_directory)
            yield measurements[task]


def report_task(task, measurements, shot, work_directory):
    """Print the task's times. `measurements` has the runs of the engine "now" and, optionally, "before"."""
    medians = {name: median(run.seconds for run in runs) for name, runs in measurements.items() if all(runs)}
    seconds, first_run = medians["now"], measurements["now"][0]

    cpu_seconds = median(run.cpu_seconds for run in measurements["now"])
    line = f"{task:>20} {seconds:6.1f} s {cpu_seconds:6.1f} CPU s {first_run.peak_memory_gb:5.2f} GB"
    if "before" in medians:
        line += f"; before {medians['before']:.1f} s, {medians['before'] / seconds:.2f} times as fast"
    if task in ("split", "matte"):
        floor = run_in_subprocess(measure_io_floor, shot.plate, work_directory / "now" / task)
        line += f"; I/O floor {floor:.1f} s, {seconds / floor:.2f} times that"
    elif task == "effect-remove" and shot.plate.is_file():
        movie_path = work_directory / "transcoded.mov"
        floor = median(run_in_subprocess(measure_transcode, shot.plate, movie_path) for _ in measurements["now"])
        line += f"; transcode {floor:.1f} s, {seconds / floor:.2f} times that"
    print(line, flush=True)
    if task in ("split", "remove"):
        print(" " * 22 + first_run.format_stages())


def benchmark_commands(options, size, work_directory):
    engines = prepare_engines(options.against, work_directory)
    shot = run_in_subprocess(prepare_shot, options, size, work_directory)
    print(f"{size or 'Original size'}, {options.objects} object(s), from {shot.plate.name}")
    requested = set(options.task or TASKS)
    if requested & {*EFFECTS, "preview"} or (options.against and "remove" in requested):
        requested.add("split")
    tasks = [task for task in TASKS if task in requested]
    measurements = {task: {name: [] for name in engines} for task in tasks}
    for _ in range(options.runs):  # the engines alternate, so that a change in the machine's load affects both
        for name, engine_directory in engines.items():
            results = measure_tasks(tasks, shot, work_directory / name, engine_directory)
            for task, measurement in zip(tasks, results, strict=True):
                measurements[task][name].append(measurement)
    for task in tasks:
        report_task(task, measurements[task], shot, work_directory)


def benchmark_blender(options, size):
    command = [sys.executable, Path(__file__).with_name("blender.py"), options.blender, options.plate, options.masks]
    command += [f"--{name}={value}" for name, value in (("size", size), ("count", options.count)) if value]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT / "plugin")}, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("plate", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--size", action="append", type=parse_size)
    parser.add_argument("--count", type=int)
    parser.add_argument("--movie", action="store_true")
    parser.add_argument("--objects", type=int, default=1)
    parser.add_argument("--task", action="append", choices=TASKS)
    parser.add_argument("--against")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--blender", type=Path)
    options = parser.parse_args()
    for size in options.size or [None]:
        with tempfile.TemporaryDirectory() as work_directory:
            benchmark_commands(options, size, Path(work_directory))
        if options.blender:
            benchmark_blender(options, size)


if __name__ == "__main__":
    main()
