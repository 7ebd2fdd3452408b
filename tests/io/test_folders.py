import pytest

from udclib import UDCError, io


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def names(pairs):
    return [(lq.name, hq.name) for lq, hq in pairs]


def test_listing(tmp_path):
    touch(tmp_path, "10.png", "2.JPG", "._2.JPG", "notes.txt", "Thumbs.db", "sub/1.dng")
    (tmp_path / "nameless").write_bytes(b"\xff\xd8\xff\xe0")
    assert [path.name for path in io.list_images(tmp_path)] == ["2.JPG", "10.png", "nameless"]
    assert io.list_images(tmp_path, recursive=True)[-1] == tmp_path / "sub/1.dng"


@pytest.mark.parametrize(
    ("lq", "hq"), [("LQ", "HQ"), ("lq", "gt"), ("Input", "GT"), ("blur", "sharp")]
)
def test_pairs_go_by_stem_and_orphans_are_named(tmp_path, caplog, lq, hq):
    touch(tmp_path / lq, "0.png", "A.dng", "\u00e9.png", "b.1.png")
    touch(tmp_path / hq, "a.PNG", "e\u0301.png", "b.1.tif", "b.2.tif")
    expected = [("A.dng", "a.PNG"), ("b.1.png", "b.1.tif"), ("\u00e9.png", "e\u0301.png")]
    assert names(io.find_pairs(tmp_path)) == expected
    assert f"{lq}/0.png, {hq}/b.2.tif" in caplog.text


def test_pairing_by_order_only_on_request(tmp_path):
    touch(tmp_path, "LQ/udc_1.png", "LQ/udc_2.png", "HQ/gt_1.png", "HQ/gt_2.png")
    with pytest.raises(UDCError, match=r"udc_1\.png"):
        io.find_pairs(tmp_path)
    pairs = io.pair_files(tmp_path / "LQ", tmp_path / "HQ", by_order=True)
    assert names(pairs) == [("udc_1.png", "gt_1.png"), ("udc_2.png", "gt_2.png")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ((), "Cannot list"),
        (("LQ/1.png",), "must hold a folder"),
        (("LQ/1.png", "HQ/notes.txt"), "no images"),
        (("LQ/1.png", "LQ/1.dng", "HQ/1.png"), "same stem"),
    ],
)
def test_errors(tmp_path, files, message):
    touch(tmp_path / "pairs", *files)
    with pytest.raises(UDCError, match=message):
        io.find_pairs(tmp_path / "pairs")
