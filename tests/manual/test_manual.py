"""The manual's code and the examples run, and its links lead somewhere."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [*filter(code_of, PAGES)], ids=lambda page: page.name)
def test_code_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(code_of(page)))
    runpy.run_path("page.py", run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_examples_pass_their_own_assertions(example):
    runpy.run_path(str(example), run_name="__main__")


def test_a_program_without_python_calls_an_op():
    environment = os.environ | {"PYTHON": sys.executable}
    output = subprocess.check_output(["bash", ROOT / "examples/libtorch/run.sh"], env=environment)
    assert b"-2.3379" in output  # -log(2 pi) - 1/2


def test_importing_registers_the_ops_and_loads_nothing_heavy():
    program = (
        "import sys, torch, fairkernels as fk; torch.ops.fairkernels.fair_score;"
        "fk.GroupDensity, fk.select, fk.soft_rates, fk.audit, fk.Faction, fk.StreamFair;"
        "print({'sklearn', 'pandas', 'scipy', 'matplotlib', 'pyarrow', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
