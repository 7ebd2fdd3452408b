"""Export to ONNX, for runtimes on phones and elsewhere."""

from udclib.errors import import_extra

for _module in ("onnx", "onnxscript", "onnxruntime"):
    import_extra(_module, "onnx")

from udclib.export.run import export_onnx  # noqa: E402

__all__ = ["export_onnx"]
