"""SMPTE timecode: as text in movies, and as packed binary-coded decimal in EXR and DPX headers."""

import re
from fractions import Fraction

MAX_PACKED_RATE = 30  # the highest frame rate that SMPTE 12M's packed form can count
_DROP_FRAME_BIT = 1 << 6
_DIGIT_BITS = 0x3F7F7F3F  # the other bits are flags
_TIMECODE_PATTERN = re.compile(r"(\d\d:\d\d:\d\d)([:;.])(\d{2,3})")


def add_frames(start: str, frame_rate: Fraction, frame_count: int) -> str | None:
    """Return the timecode `frame_count` frames after `start`, or None if `start` is no timecode at `frame_rate`.

    A `;` or `.` before the frames means drop-frame timecode.
    """
    from opentimelineio import opentime  # only movies need it, and it is slow to import

    match, nominal_rate = _TIMECODE_PATTERN.fullmatch(start), round(frame_rate)
    if match is None or int(match[3]) >= nominal_rate:
        return None
    clock, separator, start_frame = match.groups()
    if separator != ":" and nominal_rate in (30, 60):
        ntsc_rate = nominal_rate * 1000 / 1001
        time = opentime.from_timecode(f"{clock};{start_frame}", ntsc_rate) + opentime.from_frames(
            frame_count, ntsc_rate
        )
        return opentime.to_timecode(time, ntsc_rate, True)
    # OpenTimelineIO supports only SMPTE's rates, so it adds just the whole seconds, at an arbitrary one of them.
    seconds, frame = divmod(int(start_frame) + frame_count, nominal_rate)
    time = opentime.from_timecode(f"{clock}:00", 24) + opentime.from_seconds(seconds)
    return f"{opentime.to_timecode(time, 24, False)[:8]}:{frame:02}"


def pack_timecode(text: str) -> tuple[int, int]:
    """Return SMPTE 12M's time bits and (empty) user bits, for frame rates up to `MAX_PACKED_RATE`."""
    digit_bits = int(re.sub(r"\D", "", text), 16)
    return digit_bits | (_DROP_FRAME_BIT if ";" in text else 0), 0


def unpack_timecode(time_bits: int) -> str:
    digits = f"{time_bits & _DIGIT_BITS:08x}"
    separator = ";" if time_bits & _DROP_FRAME_BIT else ":"
    return f"{digits[:2]}:{digits[2:4]}:{digits[4:6]}{separator}{digits[6:]}"
