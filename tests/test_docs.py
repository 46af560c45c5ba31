"""The examples in the manual run, and its links lead somewhere."""

import inspect
import re
import shlex
from pathlib import Path

import pytest
from matplotlib import pyplot

import scalek
from scalek.cli import main
from scalek.kmeans.model import Model

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "deploy/README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SELF_CONTAINED = "getting-started.md"  # Commands elsewhere name the reader's own files.
SHARED = 'backend="auto", scale=None, missing="auto", feature_dim=None'


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif page.name == SELF_CONTAINED:
            assert main(shlex.split(code)[1:]) == 0
    pyplot.close("all")


def as_listed(name, function):
    """The signature without its annotations, as the API page writes it."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    text = str(inspect.Signature(bare)).replace("<class 'numpy.int64'>", "int64")
    return name + text.replace("'", '"').replace(SHARED, "...")


def test_the_api_page_lists_every_public_signature():
    modules = (scalek, scalek.metrics, scalek.plot)
    public = [(name, getattr(module, name)) for module in modules for name in module.__all__]
    public += [pair for pair in vars(Model).items() if not pair[0].startswith("_")]
    own = [pair for pair in public if callable(pair[1])]
    listed = re.findall(r"^\| `(\w+\(.*?\))` \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert set(listed) == {as_listed(*pair) for pair in own}


def test_links():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
