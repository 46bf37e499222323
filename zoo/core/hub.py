"""Checkpoints to and from the Hugging Face Hub."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .errors import ZooError
from .files import CONFIG, WEIGHTS


def is_hub_id(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII) is not None


def check_hub_id(repo: str) -> None:
    if not is_hub_id(repo):
        raise ZooError(f"{repo!r} is not a Hub id: expected owner/name, in letters, digits, '-', '_' and '.'")


def download(
    repo: str, check: Callable[[Path], object], optional: Sequence[str], revision: str | None = None, **options: Any
) -> Path:
    """The cache's folder for one commit, with its config, its weights and those of `optional` that it has."""
    from huggingface_hub import errors, hf_hub_download

    try:
        config = Path(hf_hub_download(repo, CONFIG, revision=revision, **options))
        check(config)  # refuse a stranger's model before fetching its weights
        hf_hub_download(repo, WEIGHTS, revision=config.parent.name, **options)  # the folder is named for the commit
        for name in optional:
            with suppress(errors.EntryNotFoundError):
                hf_hub_download(repo, name, revision=config.parent.name, **options)
    except errors.LocalEntryNotFoundError:
        problem = "it is not a folder, it is not in the cache, and the Hub is offline or out of reach"
    except errors.EntryNotFoundError:
        problem = f"it needs both {CONFIG} and {WEIGHTS}; pickled weights are never loaded"
    except errors.RevisionNotFoundError:
        problem = f"it has no revision {revision!r}"
    except errors.RepositoryNotFoundError:
        problem = (
            "it is neither a folder nor a Hub repository that you may read; for a private one, run `hf auth login`"
        )
    except (errors.HTTPError, errors.HFValidationError) as error:
        problem = " ".join(str(error).split())
    else:
        return config.parent
    raise ZooError(f"cannot load {repo}: {problem}")


def upload(repo: str, files: Mapping[str, bytes], private: bool, token: str | None) -> str:
    from huggingface_hub import CommitOperationAdd, HfApi, errors, get_token

    check_hub_id(repo)
    if not (token := (token or get_token() or "").strip()):
        raise ZooError(f"cannot publish {repo} with no token: run `hf auth login`, or set HF_TOKEN")
    api = HfApi(token=token)
    try:
        api.create_repo(repo, private=private or None, exist_ok=True)
        if private and not api.repo_info(repo).private:  # creating leaves an existing repository as it is
            raise ZooError("it exists and is public; make it private in its settings, or choose another name")
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        return api.create_commit(repo, additions, commit_message="Upload the model").commit_url
    except (errors.HTTPError, OSError, RuntimeError, ValueError) as error:
        message = f"cannot publish {repo}: {_upload_problem(error)}"
        raise ZooError(message.replace(token, "<token>")) from None


def _upload_problem(error: BaseException) -> str:
    from huggingface_hub import errors

    if isinstance(error, RuntimeError) and error.__cause__:  # how the client wraps a large file's failure
        error = error.__cause__
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "offline mode is on; unset HF_HUB_OFFLINE"
    if isinstance(error, errors.HfHubHTTPError):
        advice = {
            401: "the Hub does not accept the token; run `hf auth login`",
            403: "the token may not write there; check the owner, and use a token with write access",
            404: "the Hub has no such owner or repository; check the name",
        }.get(error.response.status_code, "try again later")
        return f"{advice} (HTTP {error.response.status_code}: {' '.join((error.server_message or '').split())})"
    if isinstance(error, errors.HTTPError | OSError):
        return f"the connection failed ({type(error).__name__}); try again, as an earlier revision stays whole"
    return " ".join(str(error).split())
