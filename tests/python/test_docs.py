import re
import sys
from pathlib import Path

import pytest
from helpers import TOP, call, rune, write

from rune_py.build import BuildOptions, build
from rune_py.cli.entry import COMMANDS

PAGES = [TOP / "README.md", TOP / "examples/README.md", *sorted(TOP.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [code for page in PAGES for code in blocks(page, "mojo")],
    ids=lambda code: str(len(code)),
)
@pytest.mark.lengthy
def test_the_mojo_in_the_docs_compiles_with_no_warning(code):
    assert build(write("doc.mojo", code), Path("doc"), BuildOptions(arch="sm_80")).warnings == ""


@pytest.mark.slow
def test_the_python_in_the_docs_compiles_and_its_first_call_is_valid(no_gpu):
    first, *others = blocks(TOP / "docs/python.md", "python")
    for code in [*others, *blocks(TOP / "docs/operators.md", "python")]:
        compile(code, "the docs", "exec")
    write("kernels.mojo", blocks(TOP / "docs/kernels.md", "mojo")[0])
    assert (
        "NoGpuError: add_kernel needs"
        in call(sys.executable, "-c", first, env=no_gpu, status=1).stderr
    )


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(
            r"\]\(([\w./-]*)#?([\w-]*)\)", re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
        ):
            target = page.parent / path if path else page
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert not anchor or anchor in [title.lower().replace(" ", "-") for title in headings]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_and_option_is_in_the_manual(command):
    manual = (TOP / "docs/commands.md").read_text()
    options = set(re.findall(r"--[a-z][\w-]+", rune(command, "--help").stdout)) - {"--help"}
    assert f"| `{command}" in manual
    assert options <= set(re.findall(r"--[a-z][\w-]+", manual))


def test_the_tests_that_the_manual_names_exist():
    named = set(re.findall(r"`(test_\w+)`", (TOP / "docs/architecture.md").read_text()))
    code = "".join(path.read_text() for path in TOP.glob("tests/python/test_*.py"))
    assert named
    assert named <= set(re.findall(r"def (test_\w+)", code))


def test_no_workflow_for_pull_requests_asks_for_a_self_hosted_runner():
    """A pull request can edit a condition, so the docs must name the settings that it cannot."""
    for workflow in TOP.glob(".github/workflows/*.yml"):
        assert not (
            "pull_request" in workflow.read_text() and "self-hosted" in workflow.read_text()
        )
    assert "Require approval for all external contributors" in " ".join(
        (TOP / "docs/releasing.md").read_text().split()
    )
