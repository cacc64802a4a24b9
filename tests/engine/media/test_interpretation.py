"""Metadata that changes how pixels are interpreted: orientation, transfer tags, alpha, layers and views."""

import av
import numpy as np
import pytest
from movies import write_test_movie
from omnimatte import InputError
from omnimatte.media.plate import Plate
from PIL import Image, ImageOps
from support import decode_srgb, make_background_texture, write_image, write_movie

IMAGE = np.uint8(make_background_texture(0, 48, 32) ** 0.45 * 255)
IMAGE[:8, :16] = 250, 20, 20


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_image_is_oriented_by_its_exif(tmp_path, suffix, orientation):
    (exif := Image.Exif())[0x112] = orientation
    Image.fromarray(IMAGE).save(path := tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert np.abs(Plate(path).read(1)[..., :3] - decode_srgb(expected / 255)).mean() < 0.01


def test_movie_is_mirrored_by_its_display_matrix(tmp_path):
    with av.open(str(path := tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=25, width=48, height=32)
        stream.set_display_rotation(0, hflip=True)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(IMAGE)), *stream.encode()])
    assert Plate(path).read(1)[3, -6, 0] > 0.7


def test_pq_png_decodes_to_values_above_one(tmp_path):
    path = write_image(tmp_path / "a.png", np.full((4, 4, 3), 0.75), "uint16", CICP=("int[4]", (9, 16, 0, 1)))
    assert Plate(path).read(1)[0, 0, :3] == pytest.approx(9.83, rel=0.01)  # 983 nits


def test_webm_keeps_its_alpha(tmp_path):
    with av.open(str(path := tmp_path / "a.webm"), "w") as container:
        stream = container.add_stream("libvpx-vp9", rate=25, width=48, height=32, pix_fmt="yuva420p")
        frame = av.VideoFrame.from_ndarray(np.dstack([IMAGE, 255 * np.uint8(IMAGE[..., 0] == 250)]), "rgba")
        container.mux([*stream.encode(frame), *stream.encode()])
    assert Plate(path).read(1)[[3, 20], [6, 30], 3] == pytest.approx([1, 0], abs=0.03)


def test_movie_with_non_utf8_metadata_opens(tmp_path):
    path = write_test_movie(tmp_path / "a.mkv", [IMAGE / 255] * 2, "libx264", make="CafX")
    path.write_bytes(path.read_bytes().replace(b"CafX", b"Caf\xe9"))
    assert Plate(path).frames == [1, 2]


def test_frames_before_the_first_keyframe_are_skipped(tmp_path):
    images = [np.full((32, 48, 3), 10 * level, np.uint8) for level in range(16)]
    complete_path = write_movie(tmp_path / "a.ts", images, g="8", bf="0", qp="2", sc_threshold="0")
    with av.open(str(complete_path)) as source, av.open(str(path := tmp_path / "late.ts"), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in [packet for packet in source.demux(video=0) if packet.size][3:]:
            packet.stream = stream
            target.mux(packet)
    plate = Plate(path)
    assert len(plate.frames) == 8 and plate.clip.read(1).colour.mean() == pytest.approx(80, abs=2)


def test_damaged_frame_is_rejected_by_number(tmp_path):
    path = write_test_movie(tmp_path / "a.mov", [make_background_texture(0, 160, 96) ** 0.45] * 4)
    data = bytearray(path.read_bytes())
    third_frame_offset = len(data) * 5 // 8
    data[third_frame_offset : third_frame_offset + 1500] = bytes(1500)
    path.write_bytes(data)
    with pytest.raises(InputError, match="frame 3"):
        Plate(path).read(3)


def test_exr_layer_is_combined_by_default_or_selected_by_name(tmp_path):
    names = [f"ViewLayer.{layer}.{letter}" for layer in ("Combined", "Diffuse") for letter in "RGB"]
    path = write_image(tmp_path / "a.exr", np.tile(np.float32([1, 2, 3, 4, 5, 6]), (4, 4, 1)), "half", channels=names)
    assert Plate(path).read(1)[0, 0].tolist() == [1, 2, 3, 1]
    assert Plate(tmp_path / "a.exr:ViewLayer.Diffuse").read(1)[0, 0].tolist() == [4, 5, 6, 1]


def test_unused_stereo_view_is_reported_and_selectable(tmp_path):
    names, views = [*"RGB", "right.R", "right.G", "right.B"], ("string[2]", ("left", "right"))
    path = write_image(
        tmp_path / "a.exr", np.tile(np.float32([1, 1, 1, 2, 2, 2]), (4, 4, 1)), "half", channels=names, multiView=views
    )
    assert "right" in Plate(path).notes[0] and Plate(tmp_path / "a.exr:right").read(1)[0, 0, 0] == 2
