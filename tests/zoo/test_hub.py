import socket
import threading

import pytest
import torch
from huggingface_hub import ModelCard, constants

from tests.zoo import tiny
from tests.zoo.hub_server import TOKEN, Hub, Repo
from tools.publish_zoo import publish_zoo
from tools.zoo_index import write_index
from udclib import UDCError, list_pretrained, load_pretrained
from udclib.cli import main
from udclib.zoo import Card, index, model_card, publish


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    server, resolve = Hub(), socket.getaddrinfo

    def loopback_only(host, port, *rest, **options):
        assert (host, port) == ("127.0.0.1", server.server_port)
        return resolve(host, port, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_OFFLINE": False,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()


def test_publish_sends_three_files_in_one_commit_and_they_load(hub, tmp_path, monkeypatch, capsys):
    model = tiny.pseudo_raw()
    model.card = Card(summary="For my panel.")
    model.save("run", half=True)
    (tmp_path / "run" / "private-notes.txt").write_text("stay here")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    with pytest.raises(SystemExit, match="0"):
        main(["publish", "run", "me/panel"])
    repo = hub.repos["me/panel"]
    files = repo.commits[repo.head]
    assert repo.private and len(repo.commits) == 2 and repo.head in capsys.readouterr().out
    assert set(files) == {".gitattributes", "config.json", "model.safetensors", "README.md"}
    assert files["model.safetensors"] == (tmp_path / "run" / "model.safetensors").read_bytes()
    assert b"For my panel." in files["README.md"]
    x = tiny.model_input(model)
    assert torch.equal(load_pretrained("me/panel")(x), load_pretrained("run")(x))


def test_revisions_and_overwriting(tmp_path):
    first = publish(tiny.phone(), "me/m", token=TOKEN, private=False)
    with pytest.raises(UDCError, match="overwrite"):
        publish(tiny.pseudo_raw(), "me/m", token=TOKEN, private=False)
    publish(tiny.pseudo_raw(), "me/m", token=TOKEN, private=False, overwrite=True)
    assert load_pretrained("me/m").panel is not None
    assert load_pretrained("me/m", revision=first, cache_dir="mine").panel is None
    assert list((tmp_path / "mine").rglob("config.json"))
    with pytest.raises(UDCError, match="no such revision"):
        load_pretrained("me/m", revision="v9")


def test_a_push_during_a_download_does_not_mix_commits(hub):
    publish(tiny.phone(), "me/m", token=TOKEN, private=False)
    hub.after_info = lambda: hub.repos["me/m"].commit({"model.safetensors": b"of a later model"})
    assert torch.equal(load_pretrained("me/m").network.stem.bias, tiny.dreudc().stem.bias)


def test_tokens_and_privacy(hub):
    with pytest.raises(UDCError, match="hf auth login"):
        publish(tiny.phone(), "me/m")
    publish(tiny.phone(), "me/m", token=TOKEN)
    for name in ("me/m", "me/missing"):
        with pytest.raises(UDCError, match="missing or private"):
            load_pretrained(name)
    assert load_pretrained("me/m", token=TOKEN).residual
    hub.repos["me/open"] = Repo(private=False)
    hub.repos["me/open"].commit({"other.bin": b"1"})
    with pytest.raises(UDCError, match="is public"):
        publish(tiny.phone(), "me/open", token=TOKEN)
    with pytest.raises(UDCError, match="not a udclib checkpoint"):
        load_pretrained("me/open")


def test_the_cache_serves_offline_and_when_the_hub_is_down(hub, monkeypatch):
    publish(tiny.phone(), "me/m", token=TOKEN, private=False)
    with pytest.raises(UDCError, match="offline mode"):
        load_pretrained("me/m", offline=True)
    load_pretrained("me/m")
    hub.requests.clear()
    assert load_pretrained("me/m", offline=True).residual and not hub.requests
    stop(hub)
    assert load_pretrained("me/m").residual
    with pytest.raises(UDCError, match="unreachable"):
        load_pretrained("me/other")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UDCError, match="offline mode"):
        load_pretrained("me/other")


def test_a_mistyped_local_path_is_not_sent_to_the_hub(hub, tmp_path):
    (tmp_path / "runs").mkdir()
    for name in ("runs/typo", "weights/axon.pth"):
        with pytest.raises(UDCError, match="no model, file or folder"):
            load_pretrained(name)
    assert not hub.requests


def test_publishing_the_zoo_pins_commits_in_the_index(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "ZOO_FOLDER", tmp_path / "zoo")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    write_index({"one": None, "two": None})
    tiny.phone().save(index.packaged_folder("one"))
    tiny.pseudo_raw().save(index.packaged_folder("two"))
    publish_zoo("me")
    assert index.read_index()["two"] == index.HubEntry("me/two", hub.repos["me/two"].head)
    assert list_pretrained() == ["one", "two"]
    assert not list((tmp_path / "zoo").rglob("*.safetensors"))
    hub.repos["me/two"].commit({"config.json": b"changed later"})
    hub.requests.clear()
    assert "not the weights of the DREUDC" in model_card("two") and not hub.requests
    assert load_pretrained("two").panel is not None


def test_public_only_when_asked(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    tiny.phone().save("run")
    for name, flags in (("a", []), ("b", ["--private"]), ("c", ["--public"])):
        with pytest.raises(SystemExit, match="0"):
            main(["publish", "run", f"me/{name}", *flags])
    assert [bool(repo.private) for repo in hub.repos.values()] == [True, True, False]


@pytest.mark.parametrize(
    ("terms", "licence", "name"),
    [
        ("CC BY-NC-SA 4.0", "cc-by-nc-sa-4.0", None),
        ("Non-commercial research, because of: its sources", "other", "non-commercial-research"),
        ("MIT, but not for sale", "other", "see-model-card"),
        ("", "unknown", None),
    ],
)
def test_the_licence_is_in_the_cards_metadata(hub, terms, licence, name):
    model = tiny.phone()
    model.card = Card(terms=terms)
    commit = publish(model, "me/m", token=TOKEN)
    data = ModelCard(hub.repos["me/m"].commits[commit]["README.md"].decode()).data
    assert (data.license, data.license_name) == (licence, name)


@pytest.mark.parametrize("path", ["/api/models", "/resolve/"])
def test_a_403_on_a_download_is_a_refusal(hub, path):
    publish(tiny.phone(), "me/m", token=TOKEN)
    hub.forbidden = path
    with pytest.raises(UDCError, match="The Hub refused") as error:
        load_pretrained("me/m", token=TOKEN)
    assert "unreachable" not in str(error.value)


@pytest.mark.parametrize("path", ["/create", "/preupload/", "/batch", "/large/", "/commit/"])
def test_a_403_on_an_upload_is_a_refusal(hub, path):
    hub.forbidden = path
    with pytest.raises(UDCError, match="The Hub refused"):
        publish(tiny.phone(), "me/m", token=TOKEN)
