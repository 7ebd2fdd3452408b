"""The HTML report, in a real browser."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from udclib.evaluation import evaluate


@pytest.fixture
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and its chromedriver")
    options = webdriver.ChromeOptions()
    for flag in "headless", "no-sandbox", "disable-background-networking", "window-size=900,1400":
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.mark.slow
def test_the_slider_uncovers_each_image_and_names_stay_text(make_pairs, tmp_path, browser):
    from selenium.webdriver import ActionChains

    name = "<b onclick=x>$means &amp; é"
    pairs, outputs = make_pairs(name, size=(200, 400))
    evaluate(outputs, pairs, html=tmp_path / "report.html")
    truth = np.array(Image.open(pairs / "HQ" / f"{name}.png"), float)
    shutil.rmtree(pairs)
    browser.get((tmp_path / "report.html").as_uri())
    frame = browser.find_element("css selector", ".compare")

    def errors_shown():
        """How much darker than the truth each quarter of the picture is drawn."""
        shown = np.array(Image.open(io.BytesIO(frame.screenshot_as_png)).convert("RGB"), float)
        return [part.mean() for part in np.split(truth - shown[:200, :400], 4, axis=1)]

    assert errors_shown() == pytest.approx([20, 20, 5, 5], abs=3)
    ActionChains(browser).drag_and_drop_by_offset(frame, 100, 0).perform()
    assert errors_shown() == pytest.approx([20, 20, 20, 5], abs=3)
    browser.find_element("id", "truth").click()
    assert errors_shown() == pytest.approx([0, 0, 0, 5], abs=3)

    assert browser.find_element("tag name", "body").text.count(name) == 2
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []
