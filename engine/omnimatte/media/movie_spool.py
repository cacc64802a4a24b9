"""Decode each frame of a run's long-GOP movies once, for all of its worker processes."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from omnimatte.files import convert_write_errors, make_unique_path
from omnimatte.media.frame_spool import FrameSpool
from omnimatte.media.masks import MaskClip
from omnimatte.media.movie import Movie
from omnimatte.media.plate import Plate

# Disk space for all movies of a run: about 1,300 HD frames of 8-bit 4:2:0. Each worker decodes any later frames for
# itself, which repeats at most one GOP for each range of frames that it reads.
MAX_SPOOL_BYTES = 4 * 2**30


@contextmanager
def spool_movies(
    plate: Plate, masks: Iterable[MaskClip], scratch_directory: Path, process_count: int
) -> Iterator[None]:
    """Give each long-GOP movie among `plate` and `masks` a `FrameSpool`, in `scratch_directory`.

    Enter it before they are pickled. No frame is decoded until one is read. If `process_count` is 1 it does nothing,
    because threads share one decoder. The caller deletes `scratch_directory` once the workers have ended.
    """
    clips = [(plate.clip, plate.frames), *((source.clip, sorted({*source.frames.values()})) for source in masks)]
    movies = [(clip, frames) for clip, frames in clips if isinstance(clip, Movie) and not clip.decoder.is_intra_only]
    if process_count == 1 or not movies:
        yield
        return
    max_frame_count = MAX_SPOOL_BYTES // sum(movie.decoder.frame_bytes for movie, _ in movies)
    with ExitStack() as stack:
        for movie, frame_numbers in movies:
            spool_directory = make_unique_path(scratch_directory, "movie-")
            with convert_write_errors(scratch_directory):
                spool_directory.mkdir()
            movie.spool = FrameSpool(movie.decoder, frame_numbers[:max_frame_count], spool_directory, process_count)
            stack.callback(setattr, movie, "spool", None)
        yield
