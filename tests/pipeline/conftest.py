import numpy as np
import pytest
from skimage.data import astronaut

from tests.zoo import tiny


@pytest.fixture(scope="session")
def photo():
    pixels = np.ascontiguousarray(astronaut()[60:188:2, 140:332:2])
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def phone():
    return tiny.phone()
