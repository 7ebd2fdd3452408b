"""Changing the encoding of whole frames, with no full-size temporary."""

from torch import Tensor, nn

from udclib.isp.transfer import Encoding, recode
from udclib.kernels.fallback import or_plain
from udclib.kernels.strips import by_rows
from udclib.kernels.switch import use_cpu_kernels

_NO_WEIGHTS = nn.Identity()
_KERNEL_VALUES = 1 << 20  # fewer are not worth loading Numba for


def recode_frames(image: Tensor, source: Encoding, target: Encoding, clip: bool = False) -> Tensor:
    """`recode` for B x C x H x W. With ``clip`` the result is always new, and in [0, 1]."""
    if source == target and not clip:
        return image
    has_kernel = source == target or {source, target} == {"linear", "srgb"}
    if has_kernel and use_cpu_kernels(_NO_WEIGHTS, image) and image.numel() >= _KERNEL_VALUES:
        with or_plain("CPU"):
            from udclib.kernels.cpu.curves import run_curve

            return run_curve(image, None if source == target else target, clip)

    def plain(rows: Tensor) -> Tensor:
        rows = recode(rows, source, target)
        return rows.clamp(0, 1) if clip else rows

    return by_rows(plain, image)
