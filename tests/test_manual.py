"""The code in the README, the docs and the examples runs as it stands."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image
from skimage import data

from udclib.panels import write_pairs

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- not run: .*? -->\n)?```python\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    "adapt_to_panel": "my-panel/comparison.png",
    "custom_network": "my-network/model.safetensors",
    "display_layout": "layouts.png",
    "export_onnx": "dreudc-blind.onnx",
    "raw_to_dng": "restored.dng",
    "restore_photo": "restored.jpg",
}


def runnable(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [code for excuse, code in blocks if not excuse]


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    (folder / "photos").mkdir()
    for name in ("astronaut", "coffee"):
        Image.fromarray(getattr(data, name)()[40:296, 100:420]).save(folder / f"photos/{name}.png")
    write_pairs([folder / "photos"], "axon30", folder / "pairs", typical=True)
    write_pairs([folder / "photos"], "axon30", folder / "raw", cfa="RGGB", typical=True)
    shutil.copy(folder / "raw/LQ/astronaut.dng", folder / "selfie.dng")
    Image.open(folder / "pairs/LQ/astronaut.png").save(folder / "selfie.jpg", quality=95)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_a_pages_code_runs(page, users_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "work"))
    namespace = {}
    for code in runnable(page):
        exec(compile(code, page.name, "exec"), namespace)


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_writes_its_result(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert (tmp_path / EXAMPLES[script.stem]).stat().st_size > 1000
