"""Worker processes share the decoded frames of long-GOP movies. Here, each pickled copy stands for a process."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import omnimatte
import pytest
from omnimatte import InputError
from omnimatte.execution import worker_pool
from omnimatte.media import movie_spool
from omnimatte.media.masks import Masks
from omnimatte.media.movie_decoder import MovieDecoder
from omnimatte.media.movie_spool import spool_movies
from omnimatte.media.plate import Plate
from PIL import Image
from support import make_background_texture, read_pixel_bytes, write_movie

FRAME_COUNT = 40
NOISE = np.random.default_rng(0).integers(0, 256, (48, 70, 3), np.uint8)
IMAGES = [np.roll(NOISE, index, axis=1) for index in range(FRAME_COUNT)]
FIXED_GOP = {"g": "20", "sc_threshold": "0"}


@pytest.fixture
def decoded_timestamps(monkeypatch):
    """The timestamp of each frame that any decoder outputs."""
    timestamps, store_frame = [], MovieDecoder._store_frame

    def record_frame(decoder, frame, timestamp):
        timestamps.append(timestamp)
        store_frame(decoder, frame, timestamp)

    monkeypatch.setattr(MovieDecoder, "_store_frame", record_frame)
    return timestamps


def read_in_ranges(plate, clipped=False):
    """Read all frames with four concurrent copies of `plate`, each of which takes a contiguous range."""

    def read_range(frame_numbers):
        copy = pickle.loads(pickle.dumps(plate))
        return [copy.read(int(frame_number), clipped=clipped) for frame_number in frame_numbers]

    with ThreadPoolExecutor(4) as executor:
        return np.concatenate(list(executor.map(read_range, np.array_split(plate.frames, 4))))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", FIXED_GOP),
        ("a.mkv", {"pixel_format": "yuv422p10le", "matrix": "ITU709", "full_range": True}),
        ("a.ts", {"x264-params": "open-gop=1:keyint=12"}),
        ("a.mov", {"flags": "+ildct+ilme"}),
        ("a.avi", {}),
        ("a.mov", {"codec": "qtrle", "pixel_format": "argb"}),
        ("a.avi", {"codec": "rawvideo", "pixel_format": "bgr24"}),
        ("a.webm", {"codec": "libvpx-vp9", "pixel_format": "yuva420p", "deadline": "realtime"}),
        ("a.png", {}),
    ],
)
def test_spooled_frames_equal_directly_decoded_frames(tmp_path, name, options):
    if name == "a.png":
        first, *others = map(Image.fromarray, IMAGES)
        first.save(tmp_path / name, save_all=True, append_images=others)
    else:
        write_movie(tmp_path / name, IMAGES, **options)
    plate = Plate(tmp_path / name)
    expected = [[plate.read(frame, clipped=clipped) for frame in plate.frames] for clipped in (False, True)]
    with spool_movies(plate, [], tmp_path, 4):
        assert np.array_equal([read_in_ranges(plate, clipped) for clipped in (False, True)], expected)
    assert plate.clip.spool is None


@pytest.mark.parametrize(
    ("options", "spooled_count"), [(FIXED_GOP, FRAME_COUNT), ({"codec": "prores_ks", "pixel_format": "yuv422p10le"}, 0)]
)
def test_each_frame_is_decoded_once_and_only_on_demand(tmp_path, decoded_timestamps, options, spooled_count):
    plate = Plate(write_movie(tmp_path / "a.mov", IMAGES, **options))
    decoded_timestamps.clear()
    with spool_movies(plate, [], tmp_path, 4):
        assert not decoded_timestamps
        read_in_ranges(plate)
    assert len(decoded_timestamps) == len(set(decoded_timestamps)) == FRAME_COUNT
    assert len(list(tmp_path.glob("*/*.frame"))) == spooled_count


def test_plate_and_masks_share_the_disk_limit(tmp_path, monkeypatch):
    path = write_movie(tmp_path / "a.mp4", IMAGES, **FIXED_GOP)
    plate = Plate(path)
    masks, expected = Masks(path, plate), read_in_ranges(plate)
    monkeypatch.setattr(movie_spool, "MAX_SPOOL_BYTES", 14 * plate.clip.decoder.frame_bytes)
    with spool_movies(plate, [masks], tmp_path, 4):
        assert np.array_equal(read_in_ranges(plate), expected)
        masks.clip.read_unclipped(1)
    assert len(list(tmp_path.glob("*/*.frame"))) == 14


def test_damaged_frame_raises_the_error_of_direct_decoding(tmp_path):
    path = write_movie(tmp_path / "a.mp4", IMAGES, bf="0", **FIXED_GOP)
    with av.open(str(path)) as container:
        position = [packet.pos for packet in container.demux(video=0)][30]
    with path.open("r+b") as file:
        file.seek(position)
        file.write(b"\x7f\xff\xff\xff")  # the length of a NAL unit
    with pytest.raises(InputError) as direct_error:
        Plate(path).read(31)
    plate = Plate(path)
    with spool_movies(plate, [], tmp_path, 4):
        with pytest.raises(InputError) as spooled_error:
            plate.read(31)
        assert np.array_equal(plate.read(25), Plate(path).read(25))
    assert str(spooled_error.value) == str(direct_error.value)


def test_reader_takes_over_from_a_process_that_dies_with_the_lock(tmp_path):
    plate = Plate(write_movie(tmp_path / "a.mp4", IMAGES))
    expected = plate.read(9)
    script = (
        "import portalocker as p, sys; f = open(sys.argv[1], 'a'); p.lock(f, p.LOCK_EX); print(flush=True); input()"
    )
    with spool_movies(plate, [], tmp_path, 4), ThreadPoolExecutor(1) as executor:
        command = [sys.executable, "-c", script, next(tmp_path.glob("movie-*")) / "1.lock"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as lock_holder:
            lock_holder.stdout.readline()
            pending_read = executor.submit(plate.read, 9)
            with pytest.raises(TimeoutError):
                pending_read.result(0.1)
            lock_holder.kill()
        assert np.array_equal(pending_read.result(60), expected)


def test_split_of_movies_is_the_same_with_worker_processes(tmp_path, monkeypatch):
    images = np.uint8(255 * make_background_texture(0, 48, 32).clip(0, 1))[None].repeat(3, 0)
    masks = np.zeros_like(images)
    for index in range(3):
        images[index, 10:22, 12 * index + 4 : 12 * index + 14] = 220, 60, 40
        masks[index, 10:22, 12 * index + 4 : 12 * index + 14] = 255
    paths = write_movie(tmp_path / "plate.mp4", images), write_movie(tmp_path / "masks.mp4", masks)
    monkeypatch.setattr(worker_pool, "should_use_processes", lambda worker_count, _: worker_count > 1)
    for job_count in (1, 2):
        omnimatte.split(*paths, tmp_path / str(job_count), preset="draft", jobs=job_count)
    assert read_pixel_bytes(tmp_path / "1") == read_pixel_bytes(tmp_path / "2")
    assert not list(tmp_path.rglob("*.frame"))
