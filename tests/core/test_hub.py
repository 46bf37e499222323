import pytest
from huggingface_hub import constants

import zoo
from hub_server import serve
from tiny import swwae
from zoo import ZooError


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serve() as server:
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server


@pytest.fixture
def publish(hub, tmp_path):
    def commit(repo, *names):
        model = swwae()
        model.save_pretrained(tmp_path / "model")
        hub.commit(repo, {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()}, *names)
        return model.digest()

    return commit


def test_revisions(publish):
    first, second = publish("me/bugs", "v1"), publish("me/bugs")
    assert zoo.from_pretrained("me/bugs").digest() == second
    assert zoo.from_pretrained("me/bugs", revision="v1").digest() == first
    with pytest.raises(ZooError, match="no revision 'v2'"):
        zoo.from_pretrained("me/bugs", revision="v2")


def test_a_private_model_needs_its_token(hub, publish):
    digest, hub.tokens["me/bugs"] = publish("me/bugs"), "secret"
    with pytest.raises(ZooError, match=r"me/bugs.*hf auth login"):
        zoo.from_pretrained("me/bugs")
    assert zoo.from_pretrained("me/bugs", token="secret").digest() == digest


def test_offline_with_a_full_cache_and_an_empty_one(hub, publish, monkeypatch, tmp_path):
    digest = publish("me/bugs")
    zoo.from_pretrained("me/bugs")
    hub.requests.clear()
    assert zoo.from_pretrained("me/bugs", local_files_only=True).digest() == digest
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert zoo.from_pretrained("me/bugs").digest() == digest
    with pytest.raises(ZooError, match=r"me/bugs.*not in the cache"):
        zoo.from_pretrained("me/bugs", cache_dir=tmp_path / "empty")
    assert hub.requests == []


def test_another_projects_weights_are_not_fetched(hub):
    hub.commit("them/resnet", {"config.json": b'{"model_type": "resnet"}', "model.safetensors": b"large"})
    hub.commit("them/pickle", {"pytorch_model.bin": b"code"})
    with pytest.raises(ZooError, match="not from energy-zoo"):
        zoo.from_pretrained("them/resnet")
    with pytest.raises(ZooError, match="pickled"):
        zoo.from_pretrained("them/pickle")
    assert not [path for path in hub.requests if path.endswith((".safetensors", ".bin"))]
