import numpy as np
import pytest
from PIL import Image
from skimage import data


@pytest.fixture
def make_pairs(tmp_path):
    """Writes ``pairs/{LQ,HQ}`` and ``outputs``, which are off by 20 and by 5 grey levels."""

    def make(*names, size=(48, 64)):
        for index, name in enumerate(names):
            truth = data.coffee()[40 * index :][: size[0], : size[1]].clip(20, 255)
            for folder, error in ("pairs/LQ", 20), ("pairs/HQ", 0), ("outputs", 5):
                (tmp_path / folder).mkdir(parents=True, exist_ok=True)
                Image.fromarray(truth - np.uint8(error)).save(tmp_path / folder / f"{name}.png")
        return tmp_path / "pairs", tmp_path / "outputs"

    return make
