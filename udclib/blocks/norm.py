"""LayerNorm for feature maps."""

from torch import Tensor, nn

from udclib.kernels import cuda
from udclib.kernels.fallback import or_plain


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of each pixel of a B x ``dim`` x H x W map."""

    def __init__(self, dim: int) -> None:
        super().__init__(dim)

    def forward(self, x: Tensor) -> Tensor:
        if cuda.accepts(x) and x.shape[1] == self.weight.shape[0]:
            with or_plain("GPU"):
                from udclib.kernels.cuda.norm import channel_norm

                return channel_norm(x, self.weight, self.bias, self.eps)
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
