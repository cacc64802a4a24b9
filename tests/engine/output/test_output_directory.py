"""The output directory's manifest, through real splits of a tiny movie with audio."""

import json
import os
import random
import shutil
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import omnimatte
import pytest
from movies import write_test_movie
from omnimatte import InputError, OutputError
from omnimatte.inference import runtime
from omnimatte.media import exr
from omnimatte.media.exr_reader import read_layer_header
from omnimatte.output.directory import OutputDirectory
from support import make_background_texture, read_pixel_bytes, write_sequence

FRAMES = range(1, 5)
MANIFEST, DISPLACED, WORKSPACE = ".omnimatte/split.json", ".omnimatte/earlier", ".omnimatte.split"
PLATES, MASKS = ("first.mov", "graded.mov", "silent.mov"), ("tight", "wide")


class NoteRecorder(omnimatte.Progress):
    def __init__(self):
        self.text = ""

    def report_note(self, message):
        self.text += f"{message}\n"


class Shot:
    """A block under a panning camera, as three movies that differ in pixels and audio, and as an EXR sequence."""

    def __init__(self, directory):
        self.directory, background = directory, make_background_texture(3, 80, 48)
        masks = np.zeros((len(FRAMES), 48, 64), np.float32)
        for index, mask in enumerate(masks):
            mask[12:32, 8 + 11 * index : 18 + 11 * index] = 1
        images = [
            np.where(mask[..., None] > 0, np.float32([0.7, 0.1, 0.1]), 1.5 * background[:, 3 * index :][:, :64])
            for index, mask in enumerate(masks)
        ]
        for name, gain, codec in zip(PLATES, (1, 0.7, 0.5), ("pcm_s16le", "pcm_s24le", None), strict=True):
            write_test_movie(directory / name, [np.clip(gain * image, 0, 1) for image in images], sound=codec)
        write_sequence(directory / "linear", images, "f.{}.exr", kind="half")
        write_sequence(directory / "tight", masks)
        write_sequence(directory / "wide", np.maximum(masks, np.roll(masks, 6, axis=2)))
        self.get_reference = cache(self._split_reference)

    def split(self, output_directory, plate=PLATES[0], masks=MASKS[0], layer="block", **options):
        """Return the run's notes."""
        sources, notes = {layer: self.directory / masks}, NoteRecorder()
        options |= {"preset": "draft", "settings": {"detail": 0.5}, "progress": notes}
        omnimatte.split(self.directory / plate, sources, output_directory, **options)
        return notes.text

    def _split_reference(self, plate, masks):
        self.split(directory := self.directory / f"reference {plate} {masks}", plate, masks)
        return directory


@pytest.fixture(scope="module")
def shot(tmp_path_factory):
    return Shot(tmp_path_factory.mktemp("shot"))


@pytest.fixture(scope="module", autouse=True)
def shared_networks():
    """Load the networks once: that takes longer than a split of this shot."""
    networks = omnimatte.api._load_networks(runtime.Device.cpu, None, has_objects=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(omnimatte.api, "_load_networks", lambda *_: networks)
        yield


@pytest.fixture
def output(shot, tmp_path):
    """A finished split of the first plate with the tight masks."""
    return shutil.copytree(shot.get_reference(PLATES[0], MASKS[0]), tmp_path / "out")


def read_visible(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


def read_tree(directory):
    """Return every file but the lock, and the temporary files of a killed run."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != "lock")
    return {path: path.read_bytes() for path in paths if path.suffix != ".part" and ".omnimatte-" not in str(path)}


def read_committed(directory):
    state = OutputDirectory(directory, exr.LAYERS)
    return {path.name: path.read_bytes() for path in state.find_files(state.manifest.committed).values()}


def assert_matches_manifest(directory):
    """Compare the stored JSON with the files, without the engine's reconciliation."""
    manifest = json.loads((directory / MANIFEST).read_text())

    def list_recorded(result):
        frames = {(int(frame), record["run"]) for frame, record in result["frames"].items()} if result else set()
        return frames | ({(None, result["audio_digest"])} if result and result["audio_digest"] else set())

    def list_existing(pattern):
        return sorted(
            [
                (int(path.name[7:11]), exr.read_frame_digests(path).run)
                for path in directory.glob(f"{pattern}layers.*.exr")
            ]
            + [(None, omnimatte.files.hash_file(path)) for path in directory.glob(f"{pattern}sound.mov")],
            key=str,
        )

    committed, pending = list_recorded(manifest["committed"]), list_recorded(manifest["pending"])
    superseded = {tuple(file) for file in manifest["superseded"]}
    visible = set(list_existing(""))
    assert visible <= pending if pending else visible == committed and not superseded
    assert {file for file in pending if file[0] is None} <= visible
    assert list_existing(f"{DISPLACED}/*/") == sorted((committed | superseded) - visible, key=str)


@contextmanager
def record_kill_points(directory, monkeypatch):
    """Yield a list of copies of `directory`, each as a kill before one rename or deletion would have left it."""
    snapshots, lock = [], threading.RLock()

    def wrap_with_snapshot(operation):
        def run_operation(path, *arguments, **options):
            with lock:
                name = (arguments[0] if arguments else path).name
                if name.endswith((".exr", ".mov", "split.json", "analysis.json")) and path.exists():
                    snapshot = directory.with_name(f"killed {len(snapshots)}")
                    ignore = shutil.ignore_patterns("lock")
                    snapshots.append(shutil.copytree(directory, snapshot, copy_function=os.link, ignore=ignore))
                return operation(path, *arguments, **options)

        return run_operation

    with monkeypatch.context() as patch:
        for method in ("replace", "unlink"):
            patch.setattr(Path, method, wrap_with_snapshot(getattr(Path, method)))
        yield snapshots


class DirectoryModel:
    """Applies operations to a directory, and checks each against the files that must be approved after it."""

    def __init__(self, shot, directory, rng, monkeypatch):
        self.shot, self.directory, self.rng, self.monkeypatch = shot, directory, rng, monkeypatch
        self.approved, self.approved_plate = read_visible(directory), PLATES[0]
        self.unfinished_inputs = None  # of a killed full split, which a render with the same inputs may finish

    def choose_range(self):
        first = self.rng.choice(FRAMES)
        return first, self.rng.randint(first, FRAMES[-1])

    def run_split(self, inputs=None):
        inputs = inputs or (self.rng.choice(PLATES), self.rng.choice(MASKS))
        self.shot.split(self.directory, *inputs, cache=self.rng.random() < 0.7)
        reference = self.shot.get_reference(*inputs)
        assert read_pixel_bytes(self.directory) == read_pixel_bytes(reference)
        self.approved, self.approved_plate, self.unfinished_inputs = read_visible(self.directory), inputs[0], None
        assert self.approved.get("sound.mov") == read_visible(reference).get("sound.mov")
        assert_matches_manifest(self.directory)

    def run_render(self):
        inputs, (first, last) = (self.rng.choice(PLATES), self.rng.choice(MASKS)), self.choose_range()
        self.shot.split(self.directory, *inputs, render=(first, last))
        actual = read_pixel_bytes(self.directory)
        assert actual.items() <= read_pixel_bytes(self.shot.get_reference(*inputs)).items()
        assert {f"layers.{frame:04d}.exr" for frame in range(first, last + 1)} <= actual.keys()
        if inputs == self.unfinished_inputs and read_committed(self.directory) == read_visible(self.directory):
            self.approved, self.approved_plate = read_visible(self.directory), inputs[0]
        assert_matches_manifest(self.directory)

    def run_update(self):
        first, last = self.choose_range()
        self.shot.split(self.directory, self.approved_plate, self.rng.choice(MASKS), update=(first, last))
        actual = read_visible(self.directory)
        changed = {name for name in actual.keys() | self.approved.keys() if actual.get(name) != self.approved.get(name)}
        assert changed == {f"layers.{frame:04d}.exr" for frame in range(first, last + 1)}
        self.approved, self.unfinished_inputs = actual, None
        assert_matches_manifest(self.directory)

    def run_refusal(self):
        other_plate = self.rng.choice([plate for plate in PLATES if plate != self.approved_plate])
        options = self.rng.choice(
            [
                {"plate": other_plate, "update": (2, 2)},
                {"plate": self.approved_plate, "masks": "wide", "layer": "other", "update": (2, 3)},
                {"plate": other_plate, "masks": "wide", "order": ["unknown"]},
            ]
        )
        before = read_tree(self.directory)
        with pytest.raises(InputError):
            self.shot.split(self.directory, **options)
        after = read_tree(self.directory)
        # Merging the cache of a killed commit is the only change allowed.
        assert after == before or (
            any(path.parent.name == "pending" for path in before)
            and all("cache" in path.parts for path, _ in before.items() ^ after.items())
        )

    def run_kill(self):
        """Check every point at which a run can be killed, and continue from a random one."""
        before, inputs = (self.approved, self.approved_plate), (self.rng.choice(PLATES), self.rng.choice(MASKS))
        unfinished_inputs = self.unfinished_inputs
        operation = self.rng.choice(["split", "render", "update"])
        with record_kill_points(self.directory, self.monkeypatch) as snapshots:
            self.run_split(inputs) if operation == "split" else getattr(self, f"run_{operation}")()
        after = self.approved, self.approved_plate
        for snapshot in snapshots:
            assert read_committed(snapshot) in (before[0], after[0]), snapshot.name
        if snapshots:
            shutil.rmtree(self.directory)
            self.rng.choice(snapshots).rename(self.directory)
            self.approved, self.approved_plate = after if read_committed(self.directory) == after[0] else before
            self.unfinished_inputs = inputs if operation == "split" else unfinished_inputs
        for snapshot in snapshots:
            shutil.rmtree(snapshot, ignore_errors=True)

    def run_copy(self):
        """Copy without file times: everything, or all but the workspace, or only the visible files if they suffice."""
        ignored = self.rng.choice(["", WORKSPACE, ".*" if read_visible(self.directory) == self.approved else ""])
        target = self.directory.with_name(f"{self.directory.name}+")
        shutil.copytree(self.directory, target, copy_function=shutil.copy, ignore=shutil.ignore_patterns(ignored))
        self.directory = target


@pytest.mark.parametrize("seed", range(3))
def test_random_operations_match_manifest_and_lose_no_approved_file(shot, output, monkeypatch, seed):
    rng = random.Random(seed)
    model = DirectoryModel(shot, output, rng, monkeypatch)
    operations = ["split", "render", "render", "update", "refusal", "kill", "kill", "kill", "copy"]
    rng.shuffle(operations)
    for step, operation in enumerate([*operations, "update"]):
        getattr(model, f"run_{operation}")()
        assert read_committed(model.directory) == model.approved, operations[: step + 1]


@pytest.mark.parametrize("trial", [{"render": (1, 4)}, {"analyse_only": True}])
def test_abandoned_run_does_not_affect_update(shot, output, tmp_path, trial):
    control = shutil.copytree(output, tmp_path / "control")
    shot.split(control, masks="wide", update=(2, 2))
    shot.split(output, "graded.mov", "wide", **trial)
    assert "restored" in shot.split(output, masks="wide", update=(2, 2))
    assert read_pixel_bytes(output) == read_pixel_bytes(control)
    assert (output / "sound.mov").read_bytes() == (control / "sound.mov").read_bytes()


def test_notes_say_what_happens_to_approved_frames(shot, output):
    shot.split(output, masks="wide", update=(2, 3))
    assert f"Approved frames 1-4 are kept in {output / DISPLACED}" in shot.split(output, "graded.mov", render=(1, 1))
    assert len(list((output / DISPLACED).glob("*/layers.*"))) == 4
    shot.split(output, render=(2, 3))
    assert "replaces frames 2-3, including the --update corrections of frames 2-3" in shot.split(output)
    assert not (output / DISPLACED).exists()


@pytest.mark.parametrize("plate", PLATES[1:])
def test_update_of_every_frame_takes_audio_of_new_plate(shot, output, plate):
    shot.split(output, plate, update=(1, 4))
    assert read_visible(output).get("sound.mov") == read_visible(shot.get_reference(plate, MASKS[0])).get("sound.mov")


def test_update_defaults_to_range_handles_and_colorspace_of_split(shot, tmp_path):
    shot.split(tmp_path, "linear", frames=(2, 3), handles=1, colorspace="ACEScg", cache=False)
    expected = read_pixel_bytes(tmp_path)
    shot.split(tmp_path, "linear", update=(3, 3))
    assert (
        read_pixel_bytes(tmp_path) == expected
        and read_layer_header(tmp_path / "layers.0003.exr").light.space == "ACEScg"
    )
    with pytest.raises(InputError, match="colour space"):
        shot.split(tmp_path, "linear", update=(3, 3), colorspace="ACES2065-1")


def test_update_without_manifest_keeps_colorspace_and_homography(shot, tmp_path):
    shot.split(tmp_path, "linear", frames=(3, 4), handles=2, colorspace="ACEScg", cache=False)
    expected = read_layer_header(tmp_path / "layers.0004.exr")
    (tmp_path / MANIFEST).write_text("{damaged")
    shot.split(tmp_path, "linear", update=(4, 4))
    actual = read_layer_header(tmp_path / "layers.0004.exr")
    assert actual.light == expected.light and np.allclose(actual.frame_to_canvas, expected.frame_to_canvas)


def test_update_restores_directory_of_older_release_after_test_renders(shot, output):
    """Those releases have no manifest, keep displaced frames in the workspace, and overwrite the audio."""
    shot.split(output, masks="wide", update=(2, 2))
    approved = read_visible(output)
    shot.split(output, "silent.mov", render=(2, 3))
    shot.split(output, "graded.mov", render=(3, 4))
    (output / DISPLACED).rename(output / WORKSPACE / "earlier")
    shutil.rmtree(output / ".omnimatte")
    for path in output.rglob("earlier/*/sound.mov"):
        path.unlink()
    with pytest.raises(InputError, match="plate has changed on frames 2-4"):
        shot.split(output, "graded.mov", update=(1, 1))
    shot.split(output, update=(1, 1))
    actual = read_visible(output)
    assert [name for name in approved if actual[name] != approved[name]] == ["layers.0001.exr"]
    assert_matches_manifest(output)
    assert not (output / WORKSPACE / "earlier").exists()


def test_frame_copied_back_discards_its_update(shot, output, tmp_path):
    """The host plugins discard a try in this way."""
    control = shutil.copytree(output, tmp_path / "control")
    shot.split(output, masks="wide", update=(2, 2))
    shutil.copy(control / "layers.0002.exr", output)
    for directory in (output, control):
        shot.split(directory, update=(3, 3))
    assert read_pixel_bytes(output) == read_pixel_bytes(control)


def test_chunks_in_separate_copies_merge_into_finished_split(shot, output, tmp_path):
    """A farm with job attachments runs each chunk in its own copy of the directory, and copies changed files back."""
    shot.split(output, "graded.mov", analyse_only=True)
    copies = [shutil.copytree(output, tmp_path / name) for name in ("first", "second")]
    for directory, frame_range in zip(copies, ((1, 2), (3, 4)), strict=True):
        shot.split(directory, "graded.mov", render=frame_range, analysed=True)
        shutil.copytree(directory, output, dirs_exist_ok=True)
    assert read_committed(output) == read_visible(output)
    assert read_pixel_bytes(output) == read_pixel_bytes(shot.get_reference("graded.mov", MASKS[0]))


def test_commit_rolls_back_if_a_frame_cannot_be_moved(shot, output, monkeypatch):
    """Windows cannot rename a frame that a viewer has open."""
    before, replace = read_tree(output), Path.replace

    def replace_unless_open(source, target):
        if source == output / "layers.0003.exr":
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    with pytest.raises(OutputError, match=r"layers\.0003\.exr: cannot be written: Access is denied"):
        shot.split(output, masks="wide", update=(1, 4))
    assert read_tree(output) == before


def test_cache_keeps_nothing_of_previous_plate(shot, output):
    def read_cache(directory):
        return {path.name: path.read_bytes() for path in (directory / WORKSPACE).rglob("*.*") if path.suffix != ".json"}

    for path in output.glob("layers.000[34].exr"):
        path.unlink()
    shot.split(output, "silent.mov", frames=(1, 2))
    shot.split(reference := output.with_name("reference"), "silent.mov", frames=(1, 2))
    assert read_cache(output) == read_cache(reference) != {}


def test_no_cache_with_render_keeps_approved_frames(shot, output):
    approved = read_visible(output)
    shot.split(output, "graded.mov", render=(2, 2), cache=False)
    assert not (output / WORKSPACE).exists() and read_committed(output) == approved


def test_cancelled_matte_keeps_previous_frames(shot, tmp_path):
    class Cancelling(omnimatte.Progress):
        def advanced(self, stage, done, total, seconds):
            if stage == "matte":
                raise KeyboardInterrupt

    plate = shot.directory / "linear"
    omnimatte.matte(plate, tmp_path, mask=shot.directory / "tight", frames=(1, 2))
    approved = read_visible(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        omnimatte.matte(plate, tmp_path, mask=shot.directory / "wide", frames=(1, 2), progress=Cancelling())
    assert not read_visible(tmp_path)
    omnimatte.matte(plate, tmp_path, mask=shot.directory / "tight", frames=(1, 2))
    assert read_visible(tmp_path) == approved and not (tmp_path / DISPLACED).exists()


def test_too_long_output_path_is_rejected_before_any_work(shot, tmp_path):
    directory, length = tmp_path, (os.pathconf(tmp_path, "PC_PATH_MAX") if os.name == "posix" else 260) - 50
    while len(str(directory)) < length:
        directory /= "d" * min(200, length - len(str(directory)))
    with pytest.raises(OutputError, match="the path is too long"):
        shot.split(directory)
    assert not list(tmp_path.glob("d*"))
