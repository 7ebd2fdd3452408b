"""Make a model for a new panel: ``python adapt_to_panel.py [PAIRS]``.

Without a folder of pairs, two are simulated through a random panel.
"""

import sys
from pathlib import Path

from PIL import Image
from skimage.data import astronaut, coffee

import udclib
from udclib import panels

if len(sys.argv) > 1:
    pairs, minutes = Path(sys.argv[1]), 10.0
else:
    pairs, minutes = Path("simulated-pairs"), 0.6
    for photo in (astronaut, coffee):
        Image.fromarray(photo()[:400, :512]).save(f"{photo.__name__}.png")
    panels.write_pairs(["astronaut.png", "coffee.png"], "random", pairs, typical=True)

result = udclib.adapt(pairs, "my-panel", minutes=minutes)
print(result.summary())
udclib.restore(min((pairs / "LQ").iterdir()), "my-panel", output="restored.png")
