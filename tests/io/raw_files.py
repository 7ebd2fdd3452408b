"""Small DNGs, written from the specification without the library's own writer."""

import struct

import numpy as np
import rawpy
import tifffile

XYZ_TO_CAMERA = [0.6461, -0.1164, -0.0857, -0.3825, 1.1597, 0.2534, -0.0416, 0.1540, 0.6039]
NEUTRAL = (0.5, 1.0, 0.625)
BLACK, WHITE = 256, 4095
X_TRANS = np.array(["RGB".index(c) for c in "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"]).reshape(6, 6)


def cell(cfa):
    return np.array(["RGB".index(letter) for letter in cfa]).reshape(2, 2)


def scene(height=72, width=96):
    """Smooth linear camera RGB, with no symmetry."""
    y, x = np.mgrid[:height, :width] / 96
    return np.dstack([0.08 + 0.15 * x, 0.3 + 0.1 * np.sin(3 * x + 2 * y), 0.25 - 0.15 * y])


def sample(rgb, pattern):
    rows, columns = np.indices(rgb.shape[:2])
    return rgb[rows, columns, pattern[rows % len(pattern), columns % pattern.shape[1]]]


def counts(light, black=BLACK):
    return np.round(black + light * (WHITE - BLACK)).astype(np.uint16)


def rationals(values, kind=10):
    return kind, len(values), [part for v in values for part in (round(v * 10**4), 10**4)]


def blob(data):
    return 7, len(data), data


def make_dng(path, data, pattern=None, options=None, **changes):
    """``changes`` gives tags by name as (type, count, value), or None to leave one out."""
    tags = {
        "DNGVersion": (1, 4, bytes((1, 4, 0, 0))),
        "Make": (2, 0, "Maker"),
        "Model": (2, 0, "Phone"),
        "UniqueCameraModel": (2, 0, "Maker Phone"),
        "BlackLevel": (3, 1, BLACK),
        "WhiteLevel": (3, 1, WHITE),
        "ColorMatrix1": rationals(XYZ_TO_CAMERA),
        "CalibrationIlluminant1": (3, 1, 21),
        "AsShotNeutral": rationals(NEUTRAL, 5),
    }
    if pattern is None:
        tags |= {"BlackLevel": (3, 3, [BLACK] * 3), "WhiteLevel": (3, 3, [WHITE] * 3)}
    else:
        tags["CFARepeatPatternDim"] = (3, 2, pattern.shape)
        tags["CFAPattern"] = (1, pattern.size, pattern.astype(np.uint8).tobytes())
    codes = tifffile.TIFF.TAGS
    tifffile.imwrite(
        path,
        data,
        photometric="linear_raw" if pattern is None else "cfa",
        planarconfig="contig" if pattern is None else None,
        metadata=None,
        extratags=[
            (33422 if name == "CFAPattern" else codes[name], *tag, True)
            for name, tag in (tags | changes).items()
            if tag
        ],
        **options or {},
    )
    return path


def opcode_list(*opcodes, flags=0):
    parts = (struct.pack(">4I", id, 0x01030000, flags, len(data)) + data for id, data in opcodes)
    return struct.pack(">I", len(opcodes)) + b"".join(parts)


def area(top, left, bottom, right, pitch=1, planes=1):
    return struct.pack(">8I", top, left, bottom, right, 0, planes, pitch, pitch)


def gain_map(where, gains):
    rows, columns, planes = np.atleast_3d(gains).shape
    spacing = 1 / max(rows - 1, 1), 1 / max(columns - 1, 1)
    header = struct.pack(">2I4dI", rows, columns, *spacing, 0, 0, planes)
    return 9, where + header + np.asarray(gains, ">f4").tobytes()


def libraw_rendering(path, **options):
    with rawpy.imread(str(path)) as raw:
        rgb = raw.postprocess(
            use_camera_wb=True,
            no_auto_bright=True,
            adjust_maximum_thr=0,
            gamma=(2.4, 12.92),
            output_bps=16,
            **options,
        )
    return rgb / 65535


def psnr(a, b):
    assert a.shape == b.shape
    return -10 * np.log10(np.mean((a - b) ** 2) + 1e-20)


def pack_mipi(values, bits):
    """By the CSI-2 specification, with Python's integers."""
    per_group, low = {10: 4, 12: 2, 14: 4}[bits], bits - 8
    packed = bytearray()
    for group in values.reshape(-1, per_group).tolist():
        tail = sum(value % 2**low << low * index for index, value in enumerate(group))
        packed += bytes(value >> low for value in group)
        packed += tail.to_bytes(per_group * low // 8, "little")
    return np.frombuffer(packed, np.uint8).reshape(len(values), -1)
