import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def kernels_do_not_fall_back():
    """A broken kernel gives way to the plain form, and so would pass every comparison with it."""
    yield
    from udclib.kernels.fallback import failures

    found = dict(failures)
    failures.clear()
    assert not found


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep the notes on restored files out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UDCLIB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real captures: pairs/, photos/, hdr/, raw/ and peer-results/."""
    folder = os.environ.get("UDCLIB_DATA")
    if not folder:
        pytest.skip("set UDCLIB_DATA to the folder of real captures")
    return Path(folder)
