"""`udclib app` as its own process, in a real browser."""

import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image
from skimage import data

from tests.video.clips import pan, sound_of, write_clip

pytestmark = pytest.mark.slow


@dataclass
class Server:
    process: subprocess.Popen
    address: str
    temporary: Path


@contextmanager
def running(temporary):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "udclib", "app", "--no-browser", "--port", str(port)]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process, re.search(r"http\S+", process.stdout.readline())[0], temporary)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and its chromedriver")
    options = webdriver.ChromeOptions()
    flags = "headless disable-background-networking disable-component-update window-size=1280,1000"
    for flag in flags.split() + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


class Page:
    def __init__(self, browser, address):
        self.browser = browser
        browser.get(address)
        self.button("Try an example")

    def until(self, condition):
        from selenium.common import StaleElementReferenceException as Stale
        from selenium.webdriver.support.wait import WebDriverWait

        wait = WebDriverWait(self.browser, 180, 0.2, [Stale])
        return wait.until(lambda _: condition())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def buttons(self, text):
        return self.browser.find_elements("xpath", f"//button[contains(., '{text}')]")

    def button(self, text):
        return self.until(lambda: self.buttons(text))[0]

    def drop(self, *files):
        self.until(lambda: self.all("input[type=file]"))[0].send_keys("\n".join(map(str, files)))

    def cards(self, count, saying=""):
        """Wait for that many finished cards."""

        def finished():
            cards = self.all("#results article")
            said = len(cards) == count and saying in "".join(card.text for card in cards)
            return said and not self.buttons("Stop") and cards

        return self.until(finished)

    def download(self, index):
        return httpx.get(self.all("a.download")[index].get_attribute("href")).content


@pytest.fixture
def page(browser, server):
    yield Page(browser, server.address)
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {e["params"]["request"]["url"] for e in events if "request" in e["params"]}
    assert asked and all(url.startswith((server.address, "data:", "blob:")) for url in asked)
    # The page's policy would stop an outside request before it is logged above.
    assert [line for line in browser.get_log("browser") if line["level"] == "SEVERE"] == []


def pixels(data):
    return np.array(Image.open(io.BytesIO(data)).convert("RGB"), float)


def test_the_example_is_recognised_and_the_slider_uncovers_both_pictures(page):
    from selenium.webdriver import ActionChains, Keys

    page.button("Try an example").click()
    page.cards(1, "Recognised")
    after, before = (
        pixels(httpx.get(x.get_attribute("src")).content) for x in page.all(".pair img")
    )
    assert np.array_equal(after, pixels(page.download(0)))
    page.all(".full-size")[0].click()

    def quarters_restored():
        shown = pixels(page.all(".pair")[0].screenshot_as_png)[:512, :512]
        errors = [np.abs(shown - each).reshape(512, 4, -1).mean((0, 2)) for each in (after, before)]
        return (errors[0] < errors[1]).tolist()

    assert quarters_restored() == [False, False, True, True]
    ActionChains(page.browser).drag_and_drop_by_offset(page.all(".divider")[0], 128, 0).perform()
    assert quarters_restored() == [False, False, False, True]

    link = page.all("a.download")[0].get_attribute("href")
    page.all("#strength [type=range]")[0].send_keys(Keys.HOME)
    page.until(lambda: [x for x in page.all("a.download") if x.get_attribute("href") != link])
    assert np.array_equal(before, pixels(page.download(0)))


def test_a_bad_file_gets_its_cause_and_the_others_are_restored_on_request(page, tmp_path):
    exif = Image.Exif()
    exif[0x010F] = "Maker"
    Image.fromarray(data.coffee()[:200, :300]).save(photo := tmp_path / "clean é.jpg", exif=exif)
    (bad := tmp_path / "bad.jpg").write_text("no picture")
    clip = write_clip(tmp_path / "call.mp4", pan(6, (128, 160)), sound="aac")
    page.drop(bad, photo, clip)
    failed, *others = page.cards(3)
    assert failed.text.count("bad.jpg") == 2 and not re.search("uploads|--", failed.text)
    assert all("has not been restored" in card.text for card in others)

    page.button("Restore anyway").click()
    page.cards(3, "Restored anyway")
    with zipfile.ZipFile(io.BytesIO(page.download(0))) as archive:
        assert archive.namelist() == ["clean é-restored.jpg", "call-restored.mp4"]
        archive.extractall(tmp_path)
    restored = tmp_path / "clean é-restored.jpg"
    assert restored.read_bytes() == page.download(1) != photo.read_bytes()
    assert Image.open(restored).getexif()[0x010F] == "Maker"
    assert sound_of(tmp_path / "call-restored.mp4") == sound_of(clip)

    page.button("Play").click()
    page.until(lambda: all(video.get_property("currentTime") > 0.1 for video in page.all("video")))

    page.all("input[aria-label=Phone]")[0].click()
    page.until(lambda: page.all("[role=option][aria-label*=Fold3]"))[0].click()
    page.cards(3, "the phone that you chose")
    assert page.download(1) != restored.read_bytes()


def test_only_results_are_served_and_only_to_this_computer(server, tmp_path):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    (other := tmp_path / "other.txt").write_text("not for the page")
    with httpx.Client(base_url=server.address) as client:
        (upload,) = client.post("gradio_api/upload", files={"files": ("a.txt", b"mine")}).json()
        beside = Path(upload).relative_to(Path(upload).parents[2]).as_posix()
        for route in (
            f"gradio_api/file={other}",
            f"gradio_api/file={upload}",
            f"gradio_api/file={server.address}config",
            f"results/%2e%2e/{beside}",
            f"static/{'%2e%2e/' * 20}{other}",
            "results/",
        ):
            assert client.get(route).status_code in (403, 404), route
        for header in {"Host": "site.invalid"}, {"Origin": "http://site.invalid"}:
            assert client.get("config", headers=header).status_code == 403


def test_stopping_in_the_middle_of_a_clip_deletes_everything(browser, server, tmp_path):
    """This ends the server, so it comes last."""
    page = Page(browser, server.address)
    page.all("input[aria-label=Phone]")[0].click()
    page.until(lambda: page.all("[role=option][aria-label*=Another]"))[0].click()
    page.drop(write_clip(tmp_path / "long.mp4", pan(1, (128, 128)) * 1500))
    page.until(lambda: list(server.temporary.rglob("*.partial")))
    page.button("Stop").click()
    page.until(lambda: not page.buttons("Stop") and not list(server.temporary.rglob("*.partial")))
    page.drop(tmp_path / "long.mp4")
    page.until(lambda: list(server.temporary.rglob("*.partial")))
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(120) == 0
    assert [path for path in server.temporary.rglob("*") if path.is_file()] == []
