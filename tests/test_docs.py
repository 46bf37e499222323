import ast
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

from zoo.core import registry
from zoo.data.images import SAMPLES
from zoo.models.energy.digit_figures import typeset

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAYERS = ["cli", "models", "training", "data", "core"]
FAMILIES = ["swwae", "sparse", "gan", "energy", "invariant", "landscape", "memory", "language", "pose", "temporal"]


@pytest.mark.parametrize("page", [page for page in PAGES if b"```python" in page.read_bytes()], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch, hub):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLES / "cat.jpg", "photo.jpg")
    names = {}
    for example in re.findall("```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(example, names)


def test_the_tables_are_rendered_from_the_records():
    rendered = runpy.run_path(ROOT / "scripts" / "tables.py")["rendered"]
    for page in PAGES:
        assert page.read_text(encoding="utf-8") == rendered(page), "run scripts/tables.py"


def test_links_and_pictures_lead_somewhere():
    for page in PAGES:
        targets = re.findall(r'(?:\]\(|src=")(?!http)([\w./-]+)(?:#[\w-]+)?[)"]', page.read_text(encoding="utf-8"))
        assert [target for target in targets if not (page.parent / target).exists()] == [], page


def imports(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_imports_point_one_way():
    for depth, layer in enumerate(LAYERS):
        above = tuple(f"zoo.{name}" for name in LAYERS[:depth])
        assert [name for name in imports(ROOT / "zoo" / layer) if name.startswith(above)] == []
    for place, family in enumerate(FAMILIES, 1):
        later = tuple(f"zoo.models.{name}" for name in FAMILIES[place:])
        assert [name for name in imports(ROOT / "zoo" / "models" / family) if name.startswith(later)] == []
    assert "zoo" not in {name.split(".")[0] for name in imports(ROOT / "kernels")}


def documented_commands():
    """Those that use a bundled model, and need no dataset."""
    pattern = re.compile(r"^(?:\| `)?zoo ((?:predict|run|show) ([\w-]+)[^`#\n]*)", re.MULTILINE)
    found = (match for page in PAGES for match in pattern.finditer(page.read_text(encoding="utf-8")))
    return sorted({x[1].strip() for x in found if x[2] in registry.bundled() and "DATA" not in x[1]})


@pytest.mark.parametrize("command", documented_commands())
def test_the_commands_run(command, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("photo.jpg", "noisy.jpg", "photos/a.jpg", "crops/a.jpg", "1.png", "2.png", "3.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.open(SAMPLES / "cat.jpg").resize((96, 48)).save(name)
    typeset("3").save("digit.png")
    typeset("2015").save("strip.png")
    Path("fb15k").mkdir()
    Path("fb15k/triples.tsv").write_text("Japan\tcurrency\tYen\nJapan\tcapital\tTokyo\n")
    Path("questions.txt").write_text("What is the capital of Japan?\n")
    for name in ("story.txt", "candidates.txt", "sentences.txt"):
        Path(name).write_text("Mary took the milk there.\nJohn went to the office.\n")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    status, out, _ = cli(*shlex.split(command))
    assert status == 0
    assert out or before != {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
