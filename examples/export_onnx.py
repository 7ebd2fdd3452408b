"""Export a checkpoint, and run it without PyTorch. It needs ``pip install 'udclib[onnx]'``."""

import numpy as np
import onnxruntime

from udclib.export import export_onnx

export_onnx("dreudc-blind", "dreudc-blind.onnx")

session = onnxruntime.InferenceSession("dreudc-blind.onnx")
mosaic = np.full((1, 1, 240, 320), 0.1, np.float32)  # GBRG, of any even size
(restored,) = session.run(None, {"mosaic": mosaic})
print(f"A mosaic of {mosaic.shape} gives RGB of {restored.shape}.")
