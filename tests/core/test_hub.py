import json

import pytest
from huggingface_hub import constants

import zoo
from hub_server import TOKEN
from tiny import swwae
from zoo import ZooError


def publish(repo="me/bugs", **options):
    (model := swwae()).push_to_hub(repo, **options)
    return model.digest()


def test_revisions(hub):
    first = publish()
    commit = hub.revisions["me/bugs"]["main"][0]
    assert publish() == zoo.from_pretrained("me/bugs").digest() != first
    assert zoo.from_pretrained("me/bugs", revision=commit).digest() == first
    with pytest.raises(ZooError, match="no revision 'v2'"):
        zoo.from_pretrained("me/bugs", revision="v2")


def test_a_private_model_needs_its_token(hub, monkeypatch):
    digest = publish(private=True)
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ZooError, match=r"me/bugs.*hf auth login"):
        zoo.from_pretrained("me/bugs")
    assert zoo.from_pretrained("me/bugs", token=TOKEN).digest() == digest


def test_a_private_model_never_goes_to_a_public_repository(hub):
    first = publish()
    with pytest.raises(ZooError, match="exists and is public"):
        publish(private=True)
    assert zoo.from_pretrained("me/bugs").digest() == first


@pytest.mark.parametrize(
    ("repo", "token", "message"),
    [
        ("me/bugs", "", "no token: run `hf auth login`"),
        ("me/bugs", "hf_wrong", "does not accept the token"),
        ("them/bugs", TOKEN, "write access"),
        ("bugs", TOKEN, "owner/name"),
    ],
)
def test_a_refusal_says_what_to_do(hub, monkeypatch, repo, token, message):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(ZooError, match=message) as refusal:
        publish(repo)
    assert "hf_" not in str(refusal.value)


@pytest.mark.parametrize("step", ["/repos/create", "/preupload/", "/storage/", "/commit/"])
def test_a_dropped_connection_leaves_the_earlier_revision_whole(hub, monkeypatch, step):
    first, hub.drop = publish(), step
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's retries
    with pytest.raises(ZooError, match="connection failed"):
        publish()
    assert zoo.from_pretrained("me/bugs").digest() == first


def test_the_command_sends_the_models_own_files_in_one_commit(hub, cli, tmp_path):
    swwae().save_pretrained(folder := tmp_path / "bugs")
    (folder / "notes.txt").write_text("not for the Hub")
    assert "me/bugs" in cli("publish", folder, "--owner=me", "--dry-run")[1]
    assert cli("publish", folder, tmp_path / "absent", "--owner=me")[0] == 1
    assert hub.requests == []
    assert cli("publish", folder, "--owner=me")[0] == 0
    files = hub.revisions["me/bugs"]["main"][1]
    assert sorted(files) == ["README.md", "config.json", "model.safetensors"]
    assert sum("/commit/" in path for path in hub.requests) == 1
    assert b'from_pretrained("me/bugs")' in files["README.md"]
    assert not any(secret.encode() in content for content in files.values() for secret in (TOKEN, str(tmp_path)))


def test_every_bundled_model_goes_up_with_its_results(hub, cli):
    rows = json.loads(cli("publish", "--all", "--owner=me", "--json")[1])
    for row, name in zip(rows, zoo.list_models(), strict=True):
        assert "figure.png" in row["files"]
        assert zoo.from_pretrained(row["repository"]).measurement == zoo.from_pretrained(name).measurement


def test_offline_with_a_full_cache_and_an_empty_one(hub, monkeypatch, tmp_path):
    digest = publish()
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
