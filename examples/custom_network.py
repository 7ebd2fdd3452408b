"""Build a network from the blocks, train it on simulated captures, save it and restore with it."""

import torch
from skimage.data import chelsea, coffee
from torch import nn

import udclib
from udclib import io, isp, panels
from udclib.blocks import CAAB, MGFN, TopKAttention, TransformerBlock
from udclib.evaluation import psnr
from udclib.zoo import Restorer

torch.manual_seed(0)
panel = panels.load_panel("poled")


def build() -> nn.Module:
    attention = TransformerBlock(TopKAttention(16, heads=1), MGFN(16))
    head = nn.Conv2d(16, 3, 3, padding=1)
    nn.init.zeros_(head.weight)  # start as no correction at all
    nn.init.zeros_(head.bias)
    return nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), CAAB(16), attention, head)


def pair(photo) -> tuple[torch.Tensor, torch.Tensor]:
    scene = isp.decode(io.to_tensor(io.from_array(photo).pixels), "srgb")
    return panels.simulate_pair(scene, panel)


model = Restorer(build(), isp.Domain("rgb", "linear"), panels.Precompensation(panel), residual=True)
capture, truth = pair(coffee())
prepared = model.prepare(capture)  # pre-compensation needs the whole frame; the network does not
optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
for _ in range(100):
    top, left = torch.randint(300, (2,)).tolist()
    crop = (..., slice(top, top + 64), slice(left, left + 64))
    loss = nn.functional.mse_loss(model.refine(prepared[crop]), truth[crop])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

model.save("my-network")
loaded = udclib.load_pretrained("my-network", network=build())
capture, truth = pair(chelsea())
for name, image in (("capture", capture), ("restored", udclib.restore(capture, loaded))):
    print(f"Simulated {name}: {psnr(image, truth).item():.1f} dB")
