"""What SGSFormer's blocks are made of."""

from torch import Tensor, nn

from udclib.kernels import cuda, wide_depthwise
from udclib.kernels.fallback import or_plain
from udclib.kernels.switch import use_cpu_kernels


def use_vector_kernels(module: nn.Module, *maps: Tensor) -> bool:
    """Whether the CPU kernels that work on whole vectors of channels may stand in for a block."""
    return use_cpu_kernels(module, *maps) and maps[0].shape[1] % 16 == 0


def pointwise(in_channels: int, out_channels: int, bias: bool = False) -> nn.Conv2d:
    """A 1 x 1 convolution."""
    return nn.Conv2d(in_channels, out_channels, 1, bias=bias)


class Depthwise(nn.Conv2d):
    """A ``size`` x ``size`` convolution of each channel by itself, with zero padding."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(channels, channels, size, padding=size // 2, groups=channels, bias=False)
        self._built_with = self._settings()

    def forward(self, x: Tensor) -> Tensor:
        fits = self._settings() == self._built_with and self.bias is None
        if fits and cuda.accepts(x) and x.shape[1] == self.groups:
            with or_plain("GPU"):
                from udclib.kernels.cuda.depthwise_layer import depthwise_convolution

                return depthwise_convolution(x, self.weight)
        if fits and wide_depthwise.accepts(x, self.weight):
            return wide_depthwise.convolve(x, self.weight)
        return super().forward(x)

    def _settings(self) -> tuple[object, ...]:
        return self.kernel_size, self.stride, self.padding, self.dilation, self.padding_mode


class SeparableConv(nn.Module):
    """A 1 x 1 convolution and then a depth-wise one."""

    def __init__(self, in_channels: int, out_channels: int, size: int = 3) -> None:
        super().__init__()
        self.pointwise = pointwise(in_channels, out_channels)
        self.depthwise = Depthwise(out_channels, size)

    def forward(self, x: Tensor) -> Tensor:
        return self.depthwise(self.pointwise(x))
