"""DREUDC against the outputs of the authors' code, on seeded weights in their file layout."""

from pathlib import Path

import numpy as np
import pytest
import torch

from tests.parity.make_checkpoints import write_checkpoints
from udclib.kernels import fast_kernels, strip_budget
from udclib.models import DREUDC
from udclib.models.authors_layout import from_authors_layout


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("authors")
    write_checkpoints(folder, seed=0)
    states = (torch.load(folder / name, weights_only=True) for name in ("axon.pth", "encoder.pth"))
    network = DREUDC().eval()
    network.load_state_dict(from_authors_layout(*states))
    return network


@pytest.mark.parametrize(
    ("fast", "budget"), [(False, 1 << 40), (False, 1), (True, 1)], ids=["whole", "strips", "fast"]
)
def test_matches_the_authors_code(network, fast, budget):
    case = np.load(Path(__file__).with_name("case.npz"))
    mosaic = torch.from_numpy(case["mosaic"] / np.float32(65535))[None, None]
    with torch.no_grad(), fast_kernels(fast), strip_budget(budget):
        representation, restored = network.encoder(mosaic), network(mosaic)
    np.testing.assert_allclose(representation[0], case["representation"].ravel(), atol=1e-4, rtol=0)
    np.testing.assert_allclose(restored[0], case["restored"], atol=1e-4, rtol=0)
