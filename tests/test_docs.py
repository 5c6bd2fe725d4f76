"""The manual's examples run, its links lead somewhere, and the options that it names exist."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from detrem_dask.commands import COMMANDS
from detrem_dask.options import flag
from tests.support import ROOT, cli

DOCS = ROOT / "docs"
MANUAL = sorted(set(DOCS.rglob("*.md")) - {DOCS / "reference" / "options.md"})
PAGES = [*ROOT.glob("*.md"), *MANUAL]


def blocks(page):
    return re.findall(r"```(\S+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_examples_run_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    tutorial = DOCS / "guide" / "tutorial.md"  # It makes the files that the others use.
    others = set(MANUAL) - {tutorial, DOCS / "validation" / "speed.md"}
    for page in [tutorial, *sorted(others)]:
        for language, block in blocks(page):
            if language == "python":
                exec(block, {})
            elif language == "toml" and block.startswith("bulk"):
                Path("study.toml").write_text(block, encoding="utf-8")
                assert cli("run", "study.toml") == 0
            elif language == "sh":
                for line in block.replace("\\\n", "").splitlines():
                    program, *arguments = shlex.split(line)
                    assert program == "detrem-dask" and cli(*arguments) == 0, line
    for name in ("enrichment.png", "scores.pdf", "associations.pdf", "results/report.html"):
        assert Path(name).stat().st_size > 5000


def test_the_type_stub_lists_todays_options():
    script = runpy.run_path(str(ROOT / "scripts" / "write_stub.py"))
    assert script["stub"]() == script["STUB"].read_text(encoding="utf-8")


def test_the_flags_in_the_text_exist():
    flags = {"--help"}
    for command in COMMANDS.values():
        flags |= {flag(name) for fields in command.options.groups().values() for name in fields}
    for page in MANUAL:
        if page.parent.name != "validation":  # These name the scripts' flags.
            named = re.findall(r"(?<![\w-])--[a-z][a-z-]*", page.read_text(encoding="utf-8"))
            assert set(named) <= flags, page


def test_the_source_points_at_pages_that_exist():
    for folder in ("detrem_dask", "scripts", "tests"):
        for file in (ROOT / folder).rglob("*.py"):
            for page in re.findall(r"docs/[\w/-]+\.md", file.read_text(encoding="utf-8")):
                assert (ROOT / page).exists(), file


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
