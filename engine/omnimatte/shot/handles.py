"""The default handles: frames on each side of `--frames` that are analysed, as far as the inputs have them."""

from collections.abc import Container, Iterable
from pathlib import Path

from omnimatte.errors import InputError
from omnimatte.media import limits
from omnimatte.media.masks import pair_frames
from omnimatte.media.plate import Plate
from omnimatte.media.sources import open_clip

DEFAULT_HANDLE_COUNT = 24


def find_default_handles(
    plate: Plate, mask_paths: Iterable[Path], allowed_frames: Container[int] | None = None
) -> tuple[int, int]:
    """Return the handle counts before and after the frames of `plate`, which has no handles yet.

    Handles end at the first frame that the plate or any of `mask_paths` lacks, that is not in `allowed_frames`, or
    whose header does not match: `--frames` is also how such frames are left out.
    """
    mask_clips = [open_clip(path) for path in mask_paths]

    def is_usable(frame: int) -> bool:
        try:
            plate.check_frame(frame)
            for clip in mask_clips:
                clip.read_validated_header(pair_frames(plate.select_frame(frame), clip)[frame])
        except InputError:
            return False
        return allowed_frames is None or frame in allowed_frames

    def count_handles(end_frame: int, step: int) -> int:
        counts = range(min(DEFAULT_HANDLE_COUNT, (limits.MAX_FRAMES - len(plate.frames)) // 2))
        return next((count for count in counts if not is_usable(end_frame + step * (count + 1))), len(counts))

    return count_handles(plate.frames[0], -1), count_handles(plate.frames[-1], 1)
