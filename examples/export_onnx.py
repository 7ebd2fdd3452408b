"""Export DREUDC for large frames, and join its tiles without seams. It needs the extra `onnx`."""

import itertools

import numpy as np
import onnxruntime

from udclib.export import export_onnx


def spans(length, side, margin):
    """Along one axis: where each tile begins, and the start and stop of what is kept of it."""
    start = 0
    while start < length:
        begin = min(max(start - margin, 0), length - side)  # a tile never leaves the frame
        stop = length if begin + side == length else begin + side - margin
        yield begin, start, stop
        start = stop


def restore(frame, stages_file, tile_file):
    """Restore a mosaic or an image, 1 x C x H x W. This needs NumPy and ONNX Runtime only."""
    stages = onnxruntime.InferenceSession(stages_file)
    names = [output.name for output in stages.get_outputs()]
    inputs = dict(zip(names, stages.run(names, {stages.get_inputs()[0].name: frame}), strict=True))
    del stages

    network, prepared = onnxruntime.InferenceSession(tile_file), inputs["prepared"]
    margin = int(network.get_modelmeta().custom_metadata_map["udclib.margin"])
    _, channels, rows, columns = network.get_outputs()[0].shape
    height, width = prepared.shape[2:]  # the frame's, padded to a multiple of 64
    restored = np.empty((1, channels, height, width), np.float32)
    tiles = itertools.product(spans(height, rows, margin), spans(width, columns, margin))
    for (y, top, bottom), (x, left, right) in tiles:
        inputs["prepared"] = prepared[..., y : y + rows, x : x + columns]
        (tile,) = network.run(None, inputs)
        restored[..., top:bottom, left:right] = tile[
            ..., top - y : bottom - y, left - x : right - x
        ]
    return restored[..., : frame.shape[2], : frame.shape[3]]


if __name__ == "__main__":
    # A strip keeps this quick. For 12 MP, take size="4000x3000" and tile="1024x1024".
    export_onnx("dreudc-blind", "dreudc-blind.onnx", size="1000x120", tile="512x128")
    mosaic = np.full((1, 1, 120, 1000), 0.1, np.float32)  # GBRG
    restored = restore(mosaic, "dreudc-blind.onnx", "dreudc-blind-tile.onnx")
    print(f"A mosaic of {mosaic.shape} gives RGB of {restored.shape}.")
