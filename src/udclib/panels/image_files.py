import imagecodecs, numpy as np, torch
from PIL import Image
from udclib import isp


def read_stored(path):
    a = (
        imagecodecs.imread(path)
        if str(path).endswith(".hdr")
        else np.asarray(Image.open(path).convert("RGB")) / 255
    )
    return torch.from_numpy(a).float().permute(2, 0, 1)[None].contiguous()


def read_linear(path, encoding=None):
    return isp.decode(
        read_stored(path), "linear" if str(path).endswith(".hdr") else encoding or "srgb"
    )
