"""Build ICC profiles for test images."""

import struct

# The D50 XYZ of red, green and blue.
REC_709 = (0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)
P3 = (0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)
ADOBE_RGB = (0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)
PROPHOTO = (0.7977, 0.2880, 0.0), (0.1352, 0.7119, 0.0), (0.0313, 0.0001, 0.8249)


def pack_fixed_point(values):
    return struct.pack(f">{len(values)}i", *(round(65536 * value) for value in values))


def pack_parametric_curve(function_type, *parameters):
    return b"para" + struct.pack(">I2H", 0, function_type, 0) + pack_fixed_point(parameters)


def pack_table_curve(*entries):
    return b"curv" + struct.pack(f">2I{len(entries)}H", 0, len(entries), *entries)


SRGB_CURVE = pack_parametric_curve(3, 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
LINEAR_CURVE, GAMMA_1_8_CURVE = pack_table_curve(), pack_table_curve(461)


def pack_profile(curve, colorants=None, device_space=b"RGB ", **extra_tags):
    """Return a profile with one `curve` for all channels. It is a grey profile without `colorants`."""
    white = pack_fixed_point((0.9642, 1, 0.8249))
    tags = {"wtpt": b"XYZ \0\0\0\0" + white}
    if colorants is None:
        tags["kTRC"], device_space = curve, b"GRAY"
    for channel, colorant in zip("rgb", colorants or (), strict=False):
        tags |= {f"{channel}XYZ": b"XYZ \0\0\0\0" + pack_fixed_point(colorant), f"{channel}TRC": curve}
    tags |= extra_tags
    table, body, body_offset = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for signature, tag in tags.items():
        table += struct.pack(">4s2I", signature.encode(), body_offset + len(body), len(tag))
        body += tag + bytes(-len(tag) % 4)
    header = struct.pack(">I4xI4s4s4s12x4s", body_offset + len(body), 4 << 24, b"mntr", device_space, b"XYZ ", b"acsp")
    return (header.ljust(68, b"\0") + white).ljust(128, b"\0") + table + body
