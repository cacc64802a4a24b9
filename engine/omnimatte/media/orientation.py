"""The rotation or reflection from an image's stored pixel order to its displayed orientation."""

from typing import NamedTuple

import numpy as np

from omnimatte.imaging import Array


class Orientation(NamedTuple):
    """An optional transposition, followed by a reversal of the columns and of the rows. The default is the identity."""

    is_transposed: bool = False
    column_step: int = 1  # -1 reverses the columns
    row_step: int = 1  # -1 reverses the rows

    @classmethod
    def from_exif(cls, code: int) -> "Orientation":
        """Convert an EXIF orientation, 1 to 8. Any other `code` gives the identity."""
        return cls(code in (5, 6, 7, 8), -1 if code in (2, 3, 6, 7) else 1, -1 if code in (3, 4, 7, 8) else 1)

    @classmethod
    def from_display_matrix(cls, matrix: bytes) -> "Orientation":
        """Convert FFmpeg's display matrix, 3x3 int32, to the nearest right angle."""
        (x_to_x, x_to_y), (y_to_x, y_to_y) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
        is_transposed = abs(x_to_y) > abs(x_to_x)
        x_scale, y_scale = (y_to_x, x_to_y) if is_transposed else (x_to_x, y_to_y)
        return cls(is_transposed, -1 if x_scale < 0 else 1, -1 if y_scale < 0 else 1)

    def apply(self, pixels: Array) -> Array:
        """Return `pixels`, (height, width, ...) of any dtype, as displayed and C-contiguous."""
        if self.is_transposed:
            pixels = pixels.swapaxes(0, 1)
        return np.ascontiguousarray(pixels[:: self.row_step, :: self.column_step])
