"""Upper limits on the size of a job. Inputs that exceed one are rejected from their headers, before any decoding."""

MAX_SIDE = 16384  # width or height, in pixels
MAX_PIXELS = 8192 * 8192  # per frame
MAX_FRAMES = 100_000
MAX_OBJECTS = 32
