"""Fetching a checkpoint from the Hugging Face Hub."""

import re
from pathlib import Path
from typing import Any

from .errors import ZooError
from .files import CONFIG, WEIGHTS
from .manifest import read_manifest


def is_hub_id(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII) is not None


def download(repo: str, revision: str | None, **options: Any) -> Path:
    """The cache's folder for one commit, holding its config and its weights."""
    from huggingface_hub import errors, hf_hub_download

    try:
        config = Path(hf_hub_download(repo, CONFIG, revision=revision, **options))
        read_manifest(config)  # refuse a stranger's model before fetching its weights
        hf_hub_download(repo, WEIGHTS, revision=config.parent.name, **options)  # the folder is named for the commit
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
