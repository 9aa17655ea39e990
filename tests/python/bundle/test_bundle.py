import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from support.helpers import (
    MAIN,
    TOP,
    announcing,
    call,
    cc,
    library,
    one_program,
    ptx,
    rune,
    rune_json,
    snapshot,
    write,
)

from rune_py.audit import Policy, load_policy
from rune_py.binary import is_elf, read_elf
from rune_py.build import BuildOptions
from rune_py.bundle import audit_bundle, create_bundle, read_manifest
from rune_py.device import query_driver
from rune_py.target import GENERATIONS, Architecture
from rune_py.testing import sanitizer

FIVE = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_120"]
FIVE_TARGETS = ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120a"]


def start(program, *arguments, env=None):
    """Run with nothing in the environment but `env`."""
    bare = {name: str(value) for name, value in (env or {}).items() if value is not None}
    return subprocess.run([program, *arguments], env=bare, capture_output=True, text=True)


@pytest.mark.slow
def test_the_four_programs_build_for_five_architectures_in_under_6_mb_together():
    four = one_program("four.mojo", ["vecadd", "reduce", "matmul", "copy_bench"])
    bundle = create_bundle([four], Path("out"), BuildOptions(include=[TOP / "tests"]), archs=FIVE)
    assert [build.target for build in bundle.manifest.entries[0].builds] == FIVE_TARGETS
    assert bundle.report.findings == ()
    assert sum(map(len, snapshot("out").values())) == bundle.size_bytes < 6_000_000


def test_a_moved_bundle_starts_through_a_symlink_with_no_environment(kernel_source, toolchain):
    result = rune("bundle", kernel_source, "--arch", "sm_80", "-o", "out")
    assert "--license-file" in result.stderr
    moved = Path("out").rename("déplacé ailleurs").absolute()
    Path("link").symlink_to(moved / "bin/fill")
    call("strace", "-f", "-o", "log", "env", "-i", "RUNE_ARCH=sm_80", "./link")
    assert str(toolchain.root) not in Path("log").read_text()
    assert start("./link", env={"RUNE_ARCH": "sm_80"}).stdout == "PASS started\n"

    for path in filter(is_elf, moved.rglob("*")):
        assert all(entry.startswith("$ORIGIN") for entry in read_elf(path).search_path)
    libraries = snapshot(moved / "lib")
    assert len(libraries) == 4
    for name, content in libraries.items():
        assert content == (toolchain.root / "lib" / name).read_bytes()
        assert name in (moved / "NOTICE").read_text()
    assert "https://www.modular.com/legal/max-license" in (moved / "NOTICE").read_text()
    versions = {"mojo": toolchain.mojo_version, "max_core": toolchain.max_version}
    assert read_manifest(moved).toolchain == versions
    assert rune_json("audit", "link")["files"][0]["kernels"]


def test_the_same_inputs_give_the_same_archive(kernel_source, own_cache):
    for folder, umask in (("one", 0o022), ("a longer name", 0o077)):
        shutil.copy(kernel_source, write(f"{folder}/fill.mojo", ""))
        previous = os.umask(umask)
        try:
            rune("bundle", "fill.mojo", "--arch", "sm_80", "-o", "fill.tar.gz", cwd=folder)
        finally:
            os.umask(previous)
    assert Path("one/fill.tar.gz").read_bytes() == Path("a longer name/fill.tar.gz").read_bytes()
    with tarfile.open("one/fill.tar.gz") as archive:
        assert archive.getmember("fill/bin/fill").mode == 0o755
    assert rune_json("audit", "one/fill.tar.gz")["files"][0]["path"].startswith("one/fill.tar.gz/")


def test_a_binary_whose_environment_is_gone_is_repaired(kernel_binary, toolchain):
    shutil.copy(kernel_binary, "fill")
    call("patchelf", "--set-rpath", "/deleted/env/lib", "fill")
    assert "missing-library" in rune("bundle", "fill", "-o", "out", status=1).stdout
    terms = write("terms.txt", "the terms")
    flags = ["--library-path", toolchain.root / "lib", "--license-file", terms]
    assert rune("bundle", "fill", "-o", "out", *flags).stderr == ""
    assert Path("out/licenses/MAX-LICENSE.txt").read_text() == "the terms"
    assert start("out/bin/fill", env={"RUNE_ARCH": "sm_89"}).stdout == "PASS started\n"


def test_the_bundler_follows_the_closure():
    leaf = cc("far/libleaf.so.1", "int leaf(void) { return 42; }")
    middle = cc(
        "near/libmid.so",
        "int leaf(); int mid(void) { return leaf(); }",
        leaf,
        f"-Wl,-rpath,{leaf.parent}",
    )
    call("patchelf", "--set-soname", middle, middle)
    app = cc("app", "int mid(); int main(void) { return mid(); }", middle)
    policy = Policy(own=("libleaf.so", "libmid.so"), system=load_policy().system)
    bundle = create_bundle([app, library("libplugin.so")], Path("out"), policy=policy)
    shutil.rmtree("far")
    shutil.rmtree("near")
    assert start("out/bin/app").returncode == 42
    assert sorted(snapshot("out/lib")) == ["libleaf.so.1", "libmid.so", "libplugin.so"]
    assert {finding.rule for finding in bundle.report.findings} == {"no-kernels"}
    assert not bundle.needs_terms


def test_the_launcher_picks_the_best_build_for_every_gpu(fake_driver):
    targets = ["sm_80", "sm_86", "sm_90", "sm_90a", "sm_100f", "sm_120a"]
    create_bundle([announcing(target) for target in targets], Path("out"))
    chosen = {
        card: start("out/bin/app", env=fake_driver(card)).stdout.strip() for card in GENERATIONS
    }
    assert chosen == {
        **{75: "", 80: "sm_80", 86: "sm_86", 87: "sm_86", 89: "sm_86", 90: "sm_90a"},
        **{100: "sm_100f", 103: "sm_100f", 110: "sm_90", 120: "sm_120a", 121: "sm_90"},
    }
    assert all(Architecture.parse(t).runs_on(card) for card, t in chosen.items() if t)

    second = start("out/bin/app", "a b", "c", env=fake_driver(80, 90, CUDA_VISIBLE_DEVICES="1,0"))
    assert (second.stdout, second.returncode) == ("sm_90a a b", 9)


@pytest.mark.parametrize(
    ("cards", "settings", "message"),
    [
        ([86], {}, "no build for Fake GPU 86 (sm_86). It was built for sm_90a."),
        ([120], {}, "no build for Fake GPU 120"),
        ([], {}, "the driver finds none"),
        ([90], {"CUDA_VISIBLE_DEVICES": "-1"}, "CUDA_VISIBLE_DEVICES=-1 leaves none"),
        (
            [90],
            {"FAKE_CUDA_VERSION": 12040},
            "580 or later (CUDA 13.0), and this one is for CUDA 12.4",
        ),
        ([90], {"FAKE_INIT_ERROR": 803}, "does not work (CUDA error 803)"),
        ([90], {"RUNE_ARCH": "hopper"}, "not of the form sm_80"),
    ],
)
def test_the_launcher_says_why_it_cannot_run(fake_driver, cards, settings, message):
    create_bundle([announcing("sm_90a")], Path("out"))
    result = start("out/bin/app", env=fake_driver(*cards, **settings))
    assert (result.returncode, result.stdout) == (126, "")
    assert result.stderr.startswith("app: ")
    assert message in result.stderr


def test_the_launcher_survives_a_driver_that_crashes():
    create_bundle([announcing("sm_80")], Path("out"))
    crash = "#include <signal.h>\n__attribute__((constructor)) void crash(void) { raise(SIGKILL); }"
    cc(Path("libcuda.so.1"), crash)
    result = start("out/bin/app", env={"LD_LIBRARY_PATH": Path.cwd()})
    assert (result.returncode, result.stderr) == (126, "app: the CUDA driver crashed.\n")


@pytest.mark.gpu
def test_a_bundle_runs_under_the_sanitizer(kernel_binary):
    create_bundle([kernel_binary], Path("out"))
    printed = call(*sanitizer.command("memcheck"), "out/bin/fill", "launch").stdout
    assert "PASS started" in printed and not sanitizer.failure_reason(printed)


@pytest.mark.skipif(query_driver().cuda_version > 0, reason="this machine has a driver")
def test_the_launcher_says_when_there_is_no_driver():
    create_bundle([announcing("sm_80")], Path("out"))
    assert "no NVIDIA driver was found" in start("out/bin/app").stderr


def list_notice_as(digest):
    manifest = json.loads(Path("out/manifest.json").read_text())
    manifest["files"]["NOTICE"] = digest
    manifest["files"] = {name: held for name, held in manifest["files"].items() if held is not None}
    write("out/manifest.json", json.dumps(manifest))


@pytest.mark.parametrize(
    ("damage", "rule", "status"),
    [
        (lambda: write("out/NOTICE", "edited"), "changed-file", 1),
        (lambda: shutil.copy(announcing("sm_86"), "out/libexec/sm_80/app"), "changed-file", 1),
        (lambda: Path("out/bin/app").unlink(), "missing-file", 1),
        (lambda: Path("out/bin/app").chmod(0o644), "not-executable", 1),
        (lambda: library("out/lib/libc.so.6"), "extra-file", 1),
        (lambda: write("out/bin/start.sh", "#!/bin/sh"), "extra-file", 1),
        (lambda: list_notice_as(""), "changed-file", 1),
        (lambda: list_notice_as(None), "missing-file", 1),
        (lambda: write("out/README", "mine"), "extra-file", 0),
    ],
)
def test_audit_checks_a_bundle_against_its_manifest(damage, rule, status):
    create_bundle([announcing("sm_80")], Path("out"))
    damage()
    assert [f["rule"] for f in rune_json("audit", "out", status=status)["findings"]] == [rule]


def test_a_library_from_outside_the_bundle_fails():
    app = cc("app", MAIN, "-l:libresolv.so.2")
    system = tuple(name for name in load_policy().system if name != "libresolv.so.2")
    create_bundle([app], Path("out"))
    report = audit_bundle(Path("out"), Policy(system=system, own=("libresolv.so",)))
    assert "outside-bundle" in [finding.rule for finding in report.findings]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"schema": 2}, "Upgrade rune-gpu"),
        ({"files": {"../outside": "0"}}, "outside the bundle"),
        ({"files": {}}, "has no hash"),
        ({"entries": 3}, "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_exits_2(change, message):
    create_bundle([announcing("sm_80")], Path("out"))
    path = Path("out/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert message in rune("audit", "out", status=2).stderr


@pytest.mark.parametrize("output", ["out", "out.tar.gz"])
@pytest.mark.slow
def test_a_failure_leaves_the_existing_output_as_it_was(output):
    good = announcing("sm_80")
    thick = cc("thick", MAIN, library("libmax.so"), "-Wl,-rpath,$ORIGIN")
    avx512 = cc("avx512", 'void f(void) { asm("kmovw %k1, %eax"); }' + MAIN)
    broken = write("broken.mojo", "def main(): nonsense()")
    rune("bundle", good, "-o", f"dist/{output}")
    before = snapshot("dist")
    for bad, status in ((thick, 1), (avx512, 1), (broken, 1), ("missing", 2)):
        rune("bundle", good, bad, "-o", f"dist/{output}", status=status)
        assert snapshot("dist") == before
    rune("bundle", announcing("sm_90a", "other"), "-o", f"dist/{output}")
    assert rune_json("audit", f"dist/{output}")["files"][0]["runs_on"] == ["sm_90"]
    assert [path.name for path in Path("dist").iterdir()] == [output]


def test_what_rune_did_not_make_is_never_replaced():
    app = announcing("sm_80")
    rune("bundle", app, "-o", "added")
    for path in ("added/notes.txt", "folder/manifest.json", "file", "mine.tar.gz"):
        write(path, "{}")
    before = snapshot(".")
    for output in ("added", "folder", "file", "mine.tar.gz", ".", "file/below"):
        rune("bundle", app, "-o", output, status=2)
    assert snapshot(".") == before


def test_two_different_programs_of_one_name_and_target_are_refused():
    other = cc("other/app", ptx("sm_80") + MAIN)
    result = rune("bundle", announcing("sm_80"), other, "-o", "out", status=2)
    assert "two different files" in result.stderr
    assert not Path("out").exists()
