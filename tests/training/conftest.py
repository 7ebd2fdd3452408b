import pytest

from tests.training import tiny


@pytest.fixture(autouse=True)
def in_data_folder(tmp_path, monkeypatch):
    tiny.write_data(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UDCLIB_DATA", str(tmp_path))
