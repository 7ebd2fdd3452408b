"""What every block asks of its input map, and promises of its output."""

from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.kernels.switch import is_tracing


def check_map(module: nn.Module, x: Tensor, channels: int, advice: str = "") -> None:
    """Refuse anything but a floating-point B x ``channels`` x H x W tensor."""
    if isinstance(x, Tensor) and x.ndim == 4 and x.shape[1] == channels and x.is_floating_point():
        return
    found = f"{x.dtype} of shape {tuple(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
    raise UDCError(
        f"{type(module).__name__} takes a float tensor of shape B x {channels} x H x W, "
        f"not {found}.{advice}"
    )


def channels_last(x: Tensor) -> Tensor:
    """``x.contiguous(memory_format=torch.channels_last)``, in a form that ``vmap`` supports."""
    return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


def in_layout_of(x: Tensor, out: Tensor) -> Tensor:
    """Blocks work channels-last. A caller who passed a contiguous ``x`` gets the same back."""
    if is_tracing() or not x.is_contiguous() or x.permute(0, 2, 3, 1).is_contiguous():
        return out
    return out.contiguous()
