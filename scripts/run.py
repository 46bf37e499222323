"""Set up `.venv` if need be, then run `demo`, `test [PYTEST OPTIONS]`, or nothing more for `setup`.

Needs only Python 3.15 or later.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts" if os.name == "nt" else "bin") / "python"
TESTED_TORCH = "torch==2.16.0"
PHOTO = "zoo/data/samples/cat.jpg"


def python(*arguments: str) -> None:
    if status := subprocess.run([PYTHON, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


def set_up() -> None:
    stamp = VENV / "installed"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + TESTED_TORCH.encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        print("Installing into .venv; this takes a few minutes, once.", file=sys.stderr)
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
        python("-m", "pip", "install", "--quiet", TESTED_TORCH, "--editable", ".[dev]")
        stamp.write_text(wanted)


def main(command: str = "", *options: str) -> None:
    if command not in ("demo", "test", "setup") or sys.version_info < (3, 15):
        sys.exit(__doc__)
    set_up()
    if command == "demo":
        python("-m", "zoo", "predict", "swwae-stl10", PHOTO)
        python("-m", "zoo", "show", "swwae-stl10", PHOTO, "--output", "reconstruction.png")
    elif command == "test":
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # each core has a process
        python("-m", "pytest", "--numprocesses=logical", "--maxprocesses=4", "--dist=loadgroup", *options)


if __name__ == "__main__":
    main(*sys.argv[1:])
