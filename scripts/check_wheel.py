"""Build the wheel from the committed files, and use it outside the checkout with the network off."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
USE = """
import sys, zoo, zoo_checkpoints, zoo_kernels
from zoo.data.images import SAMPLES
assert all(module.__file__.startswith(sys.prefix) for module in (zoo, zoo_checkpoints, zoo_kernels))
assert zoo.from_pretrained("swwae-stl10").predict(SAMPLES / "cat.jpg")[0]["label"] == "cat"
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()

        def run(*command: object) -> str:
            env = os.environ | {"HF_HUB_OFFLINE": "1"}
            return subprocess.check_output(list(map(str, command)), cwd=folder, env=env, text=True)

        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", f"git+{ROOT.as_uri()}")
        venv.create(environment := folder / "environment", symlinks=True)
        python, command = environment / "bin" / "python", environment / "bin" / "zoo"
        run(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", *folder.glob("*.whl"))
        # The dependencies are borrowed from this environment, without its editable install.
        (packages,) = environment.glob("lib/*/site-packages")
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

        run(python, "-c", USE)
        (result,) = json.loads(run(command, "predict", "swwae-stl10", packages / "zoo/data/samples/cat.jpg", "--json"))
        assert result["predictions"][0]["label"] == "cat", result
        run(command, "show", "swwae-stl10", "--output", "figure.png")
        assert (folder / "figure.png").read_bytes().startswith(b"\x89PNG")
    print("The wheel works outside the checkout.")


if __name__ == "__main__":
    main()
