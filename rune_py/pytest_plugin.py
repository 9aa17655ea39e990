"""A `gpu` marker for pytest: it skips a test where there is no GPU, or on request fails it."""

import os

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("rune").addoption(
        "--require-gpu",
        action="store_true",
        default=os.environ.get("RUNE_REQUIRE_GPU", "0") not in ("", "0"),
        help="fail, not skip, the tests marked `gpu` if there is none (or set RUNE_REQUIRE_GPU=1)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: the test needs an NVIDIA GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") is None:
        return
    from rune_py.device import query_driver

    if problem := query_driver().problem:
        if item.config.getoption("require_gpu"):
            pytest.fail(f"this test needs a GPU, and {problem}", pytrace=False)
        pytest.skip(problem)
