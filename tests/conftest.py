import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real captures: pairs/, photos/, hdr/, raw/ and peer-results/."""
    folder = os.environ.get("UDCLIB_DATA")
    if not folder:
        pytest.skip("set UDCLIB_DATA to the folder of real captures")
    return Path(folder)
