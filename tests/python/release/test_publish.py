import bz2
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
from email.parser import BytesParser
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import msgpack
import pytest
import yaml
import zstandard
from conda_package_handling import api as conda_files
from support.helpers import TOP, call, rune, rune_json, serving, snapshot, write

from rune_py import CheckError, RuneError, __version__
from rune_py.release import prefix_channel, publish, publish_package
from rune_py.release.contents import read_package, read_release
from rune_py.release.folder_channel import FolderChannel
from rune_py.release.pixi import install_from

pytestmark = pytest.mark.slow
TOKEN = "pfx_0123456789secret"
SOURCE = f"rune-mojo-{__version__}-0.conda"
OTHER = {"gpu/warp.mojo": "# other"}
ADD = """
import os, pathlib, sys
from rune_py.release import contents, folder_channel
rename, allowed = pathlib.Path.replace, int(sys.argv[2])
def dying(*arguments):
    global allowed
    allowed -= 1
    return os.kill(os.getpid(), 9) if allowed < 0 else rename(*arguments)
pathlib.Path.replace = dying
package = pathlib.Path(sys.argv[1])
folder_channel.FolderChannel(pathlib.Path("channel")).add(package, contents.read_package(package))
"""


@pytest.fixture(autouse=True)
def with_this_toolchain(toolchain, monkeypatch):
    monkeypatch.setenv("RUNE_TOOLCHAIN", str(toolchain.root))
    monkeypatch.setenv("PREFIX_API_KEY", TOKEN)
    monkeypatch.setattr(prefix_channel, "_INDEXING_SECONDS", 0)


@pytest.fixture
def no_trial(monkeypatch):
    """For the tests of channels. Others here run the trial, which takes ten seconds."""
    monkeypatch.setattr(publish, "try_release", lambda *_: None)


def pack(tree, suffix=".conda"):
    index = json.loads((tree / "info/index.json").read_text())
    name = "{name}-{version}-{build}".format_map(index) + suffix
    # Only rune-gpu may need the slow default level to stay under the size limit.
    options = {"compression_level": 1} if (index["name"], suffix) == ("rune-mojo", ".conda") else {}
    conda_files.create(str(tree), None, name, out_folder=str(tree.parent), **options)
    return tree.parent / name


@pytest.fixture
def repacked(package, tmp_path_factory):
    """Both packages, packed again with another version or other files. None removes a file.

    `files` changes rune-gpu, `source_files` rune-mojo, and `mojo` the Mojo source in that.
    """

    def repack(version=__version__, files=(), source_files=(), mojo=(), source_depends=()):
        folder = tmp_path_factory.mktemp("repacked")
        source_edits = {f"share/rune/rune/{name}": text for name, text in dict(mojo).items()}
        source_edits |= dict(source_files)
        for path, edits in ((package.with_name(SOURCE), source_edits), (package, dict(files))):
            tree = folder / path.stem
            conda_files.extract(str(path), str(tree))
            index = json.loads((tree / "info/index.json").read_text())
            for key in ("depends", "constrains"):
                index[key] = [
                    spec.replace(__version__, version) if spec.startswith("rune-") else spec
                    for spec in index[key]
                ]
            index["depends"] = index["depends"] or list(source_depends)
            index |= {"version": version, "timestamp": index["timestamp"] + 1000}
            for name, text in {**edits, "info/index.json": json.dumps(index)}.items():
                (tree / name).unlink() if text is None else write(tree / name, text)
            packed = pack(tree)
        return packed

    return repack


def indexed(channel="channel", package="rune-gpu"):
    records = json.loads(Path(channel, "noarch/repodata.json").read_text())["packages.conda"]
    for name, record in records.items():
        content = Path(channel, "noarch", name).read_bytes()
        assert hashlib.sha256(content).hexdigest() == record["sha256"]
    return sorted(record["version"] for record in records.values() if record["name"] == package)


def write_index(channel, **sections):
    empty = {"info": {"subdir": "noarch"}, "packages": {}, "packages.conda": {}}
    return write(Path(channel, "noarch/repodata.json"), json.dumps(empty | sections))


@pytest.fixture
def server():
    """Speaks prefix.dev's protocol on loopback, and serves what it accepts as channel `mine`."""
    state = SimpleNamespace(uploads=[], status=None, only="", hide_index=0, minted=0, private=False)
    channel = FolderChannel(Path("served/mine").absolute())
    write_index(channel.folder)
    write_index("served/empty")

    class Handler(SimpleHTTPRequestHandler):
        def answer(self, status, text=""):
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.send_header("Location", "/sign-in")
            self.end_headers()
            self.wfile.write(text.encode())

        def body(self):
            if "Content-Length" in self.headers:
                return self.rfile.read(int(self.headers["Content-Length"]))
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size + 2)[:-2])
            return b"".join(chunks)

        def send_head(self):
            if self.path.startswith("/identity"):
                return self.answer(200, '{"value": "from-github"}')
            if self.path == "/sign-in":
                return self.answer(200, "<html>Sign in</html>")
            if state.private and self.headers["Authorization"] != f"Bearer {TOKEN}":
                return self.answer(401)
            if state.hide_index > len(state.uploads):
                self.path = self.path.replace("/mine/", "/empty/")
            return super().send_head()

        def do_POST(self):
            body = self.body()
            if self.path == "/api/oidc/mint_token" and b"from-github" in body:
                state.minted += 1
                return self.answer(200, TOKEN)
            assert self.path == "/api/v1/upload/mine"
            header = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            (part,) = BytesParser().parsebytes(header + body).get_payload()
            content = part.get_payload(decode=True)
            assert hashlib.sha256(content).hexdigest() == part["x-file-sha256"]
            state.uploads.append(part["x-file-name"])
            status = state.status if part["x-file-name"].startswith(state.only) else None
            if status or self.headers["Authorization"] != f"Bearer {TOKEN}":
                reply = f"conflict (HTTP 409): you sent {self.headers['Authorization']}"
                return self.answer(status or 401, reply)
            if (channel.folder / "noarch" / part["x-file-name"]).exists():
                return self.answer(409)
            received = write(f"received/{part['x-file-name']}", "")
            received.write_bytes(content)
            channel.add(received, read_package(received))
            return self.answer(201)

    with serving(partial(Handler, directory=channel.folder.parent)) as state.url:
        state.channel = f"{state.url}/mine"
        yield state


def test_a_dry_run_sends_nothing_and_a_real_one_publishes_with_no_token_in_sight(package, server):
    assert "would be added" in rune("publish", package, "--to", server.channel, "--dry-run").stdout
    assert server.uploads == []
    tracer = ["strace", "-f", "--seccomp-bpf", "-s", "9999", "-e", "trace=execve", "-o", "log"]
    result = call(
        *tracer, sys.executable, "-m", "rune_py", "publish", package, "--to", server.channel
    )
    assert server.uploads == [SOURCE, package.name]
    assert indexed("served/mine") == indexed("served/mine", "rune-mojo") == [__version__]
    assert '"upload", "prefix"' in Path("log").read_text()
    assert TOKEN not in result.stdout + result.stderr + Path("log").read_text()


def test_a_package_that_cannot_build_a_kernel_is_not_published(repacked):
    broken = repacked(mojo={"gpu/__init__.mojo": ""})
    assert "cannot build a kernel" in rune("publish", broken, "--to", "channel", status=1).stderr
    assert not Path("channel").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"lib/data": "\x7fELF"}, "holds the binary lib/data"),
        ({"lib/mojo/max.mojoc": ""}, "holds the binary"),
        ({"info/licenses/NOTICE": None}, "lacks info/licenses/NOTICE"),
        ({"share/rune/rune/gpu/warp.mojo": ""}, "rune-gpu installs share/rune/rune/ too"),
        ({"big": hashlib.shake_128().hexdigest(600_000)}, "must be under 500000"),
    ],
)
def test_the_contents_are_checked_first(repacked, files, message):
    assert message in rune("publish", repacked(files=files), "--to", "channel", status=1).stderr
    assert not Path("channel").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source_files": {"share/rune/rune/x.mojopkg": ""}}, "holds the binary"),
        ({"source_files": {"bin/tool": ""}}, "bin/tool, which is not Mojo source"),
        ({"source_depends": ["strace"]}, "must solve on every platform"),
    ],
)
def test_the_source_package_is_checked_too(repacked, changes, message):
    with pytest.raises(CheckError, match=message):
        publish_package(repacked(**changes), "channel")
    assert not Path("channel").exists()


def test_neither_package_is_published_without_the_other(package):
    with pytest.raises(RuneError, match=f"{SOURCE} does not exist"):
        publish_package(shutil.copy(package, "."), "channel")
    with pytest.raises(CheckError, match="is rune-mojo for noarch, not rune-gpu"):
        publish_package(package.with_name(SOURCE), "channel")
    assert not Path("channel").exists()


@pytest.mark.usefixtures("no_trial")
def test_a_package_that_holds_the_shared_source_itself_is_a_whole_release(package, monkeypatch):
    # Both of today's packages together are larger than 0.1.0's one.
    monkeypatch.setattr("rune_py.release.contents._MAX_PACKAGE_BYTES", 1_000_000)
    for path in read_release(package):
        conda_files.extract(str(path), str(Path("tree").absolute()))
    index = json.loads(Path("tree/info/index.json").read_text())
    index["depends"].remove(f"rune-mojo {__version__}")
    write("tree/info/index.json", json.dumps(index))
    assert publish_package(pack(Path("tree").absolute()), "channel").result == "published"
    assert indexed() == [__version__]


def test_package_ignores_the_output_folder_of_a_condarc(package):
    assert "output_folder" in package.with_name("condarc").read_text()
    assert sorted(path.name for path in package.parent.rglob("*.conda")) == [package.name, SOURCE]


def test_what_is_not_a_package_exits_2(package):
    Path("cut.conda").write_bytes(package.read_bytes()[:5000])
    for name, cause in (
        ("cut.conda", "damaged"),
        ("none.conda", "not exist"),
        (TOP / "NOTICE", "not a"),
    ):
        assert cause in rune("publish", name, "--to", "channel", status=2).stderr


@pytest.mark.usefixtures("no_trial")
def test_a_folder_keeps_every_version_and_replaces_none(package, repacked):
    assert publish_package(package, "channel", dry_run=True).result == "planned"
    assert not Path("channel").exists()
    assert publish_package(package, "channel").result == "published"
    call(sys.executable, "-m", "conda_index", "channel", "--zst")
    assert (
        publish_package(repacked("99.0"), Path("channel").absolute().as_uri()).result == "published"
    )
    before = snapshot("channel")

    assert rune_json("publish", repacked(), "--to", "channel")["result"] == "unchanged"
    changed = repacked(mojo=OTHER)
    assert "warp.mojo" in rune("publish", changed, "--to", "channel", status=1).stderr
    assert snapshot("channel") == before

    Path("project").mkdir()
    for version in (__version__, "99.0"):
        specs = {"rune-gpu": {"version": f"=={version}"}}
        assert install_from(Path("channel").absolute().as_uri(), specs, Path("project")).ok
        for name in ("rune-gpu", "rune-mojo"):
            assert list(Path("project").glob(f".pixi/envs/default/conda-meta/{name}-{version}-*"))
    shutil.rmtree("project")


@pytest.mark.usefixtures("no_trial")
def test_a_channels_patches_and_withdrawals_stay(package, repacked):
    patched, withdrawn, revoked = (repacked(version) for version in ("1.0", "2.0", "3.0"))
    instructions = {
        "patch_instructions_version": 1,
        "packages.conda": {patched.name: {"depends": ["python <4"]}},
        "remove": [withdrawn.name],
        "revoke": [revoked.name],
    }
    patches = write("channel/noarch/patch_instructions.json", json.dumps(instructions))
    for path in (patched, withdrawn, revoked):
        shutil.copy(path, "channel/noarch")
    with tarfile.open("patches.tar.bz2", "w:bz2") as archive:
        archive.add(patches, "noarch/patch_instructions.json")
    options = ["--threads=1", "--write-shards", "--patch-generator=patches.tar.bz2"]
    call(sys.executable, "-m", "conda_index", "channel", *options)
    shards = Path("channel/noarch/repodata_shards.msgpack.zst")
    page = write("channel/noarch/index.html", "mine")
    index = Path("channel/noarch/repodata.json")
    before = json.loads(index.read_text())

    assert publish_package(package, "channel").result == "published"
    after = json.loads(index.read_text())
    del after["packages.conda"][package.name], after["packages.conda"][SOURCE]
    assert after == before
    assert after["packages.conda"][patched.name]["depends"] == ["python <4"]
    assert (json.loads(patches.read_text()), page.read_text()) == (instructions, "mine")

    def unpacked(path):
        return msgpack.loads(zstandard.decompress(path.read_bytes()))

    shard = unpacked(
        shards.with_name(f"{unpacked(shards)['shards']['rune-gpu'].hex()}.msgpack.zst")
    )
    assert shard["packages.conda"][patched.name]["depends"] == ["python <4"]
    assert withdrawn.name not in shard["packages.conda"]
    assert package.name in shard["packages.conda"]
    with pytest.raises(CheckError, match="was withdrawn"):
        publish_package(withdrawn, "channel")


@pytest.mark.usefixtures("no_trial")
def test_a_publish_changes_nothing_of_others_in_a_folder(package):
    def record(name):
        return {"name": name, "version": "1", "build": "0", "depends": ["by-hand"]}

    sections = {
        "packages": {"absent-1-0.tar.bz2": record("absent")},
        "packages.conda": {"damaged-1-0.conda": record("damaged")},
        "signatures": {"by": "hand"},
    }
    index = write_index("channel", **sections)
    before = json.loads(text := index.read_bytes())
    forms = {
        "repodata.json.zst": (zstandard.compress, zstandard.decompress),
        "repodata.json.bz2": (bz2.compress, bz2.decompress),
        "current_repodata.json": (bytes, bytes),
        "repodata.json": (lambda data: b"\xef\xbb\xbf" + data, bytes),
    }
    for name, (encode, _) in forms.items():
        index.with_name(name).write_bytes(encode(text))
        index.with_name(name).chmod(0o664)
        if os.geteuid() == 0:
            os.chown(index.with_name(name), 1234, 5678)
    link = index.with_name("current_repodata.json")
    link.symlink_to(link.rename(Path("elsewhere.json").absolute()))
    others = ["damaged-1-0.conda", "unlisted-1-0.conda", "index.html"]
    for name in others:
        write(index.with_name(name), "repodata.json")

    def permissions(name):
        status = index.with_name(name).stat()
        return status.st_mode, status.st_uid, status.st_gid

    expected, umask = permissions(index.name), os.umask(0o077)
    try:
        assert publish_package(package, "channel").result == "published"
    finally:
        os.umask(umask)
    for name, (_, decode) in forms.items():
        after = json.loads(decode(index.with_name(name).read_bytes()))
        del after["packages.conda"][package.name], after["packages.conda"][SOURCE]
        assert after == before
    assert {permissions(name) for name in (*forms, package.name, SOURCE)} == {expected}
    assert {index.with_name(name).read_text() for name in others} == {"repodata.json"}
    assert link.is_symlink()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("repodata.json", "{"),
        ("repodata.json", '{"packages": 3}'),
        ("repodata.json.zst", "{}"),
        ("patch_instructions.json", "[]"),
        ("patch_instructions.json", '{"remove": 3}'),
    ],
)
def test_a_damaged_index_is_not_written_over(package, name, text):
    write_index("channel")
    write(f"channel/noarch/{name}", text)
    before = snapshot("channel")
    with pytest.raises(RuneError, match=f"{name} is not valid"):
        publish_package(package, "channel")
    assert snapshot("channel") == before


@pytest.mark.usefixtures("no_trial")
def test_a_version_is_taken_however_a_folder_holds_it(package, repacked):
    other = repacked("7.1.0", files={"site-packages/rune_py/other.py": ""})
    ours, tree = repacked("7.1"), other.with_name(package.stem)
    listed = {other.name: {"name": "rune-gpu", "version": "7.1.0", "sha256": "0" * 64}}
    for channel in ("spelled", "bz2", "damaged"):
        write_index(channel)
    shutil.copy(other, "spelled/noarch")
    shutil.copy(pack(tree, ".tar.bz2"), "bz2/noarch")
    write("damaged/noarch/rune-gpu-7.1-py_1.conda", "cut")
    write_index("indexed", **{"packages.conda": listed})
    write_index("removed", removed=["rune-gpu-7.1.0-py_0.tar.bz2"])
    write("platform/linux-64/repodata.json", json.dumps({"packages.conda": listed}))
    for channel, cause in {
        "spelled": "7.1.0, with different content",
        "bz2": "7.1.0, with different content",
        "damaged": "cannot be compared",
        "indexed": "not there to compare",
        "removed": "was withdrawn",
        "platform": "not there to compare",
    }.items():
        before = snapshot(channel)
        with pytest.raises(CheckError, match=cause):
            publish_package(ours, channel)
        assert snapshot(channel) == before, "rune-mojo was sent, though rune-gpu is refused"

    assert publish_package(other, "channel").result == "published"
    Path("channel/noarch", other.name).unlink()
    assert publish_package(other, "channel").result == "published"
    assert indexed() == ["7.1.0"]


@pytest.mark.usefixtures("no_trial")
def test_a_version_is_taken_however_a_server_holds_it(package, repacked, server):
    other = repacked("7.1.0", mojo=OTHER)
    shutil.copy(pack(other.with_name(Path(SOURCE).stem), ".tar.bz2"), "served/mine/noarch")
    call(sys.executable, "-m", "conda_index", "served/mine", "--threads=1")
    with pytest.raises(CheckError, match=r"rune-mojo 7\.1\.0, with different content"):
        publish_package(repacked("7.1"), server.channel)
    assert server.uploads == []


@pytest.mark.usefixtures("no_trial")
def test_a_rerun_finishes_a_release_that_failed_halfway(package, server):
    server.status, server.only = 403, "rune-gpu"
    with pytest.raises(CheckError, match="HTTP 403"):
        publish_package(package, server.channel)
    assert (indexed("served/mine", "rune-mojo"), indexed("served/mine")) == ([__version__], [])
    server.status = None
    assert publish_package(package, server.channel).result == "published"
    assert server.uploads == [SOURCE, package.name, package.name]
    assert indexed("served/mine") == [__version__]


@pytest.mark.usefixtures("no_trial")
@pytest.mark.parametrize("status", [302, 200], ids=["redirected", "accepted-and-dropped"])
def test_an_upload_succeeds_only_once_the_channel_lists_it(package, server, status):
    server.status = status
    with pytest.raises(CheckError, match=f"does not list {SOURCE}"):
        publish_package(package, server.channel)
    assert server.uploads == [SOURCE]


@pytest.mark.usefixtures("no_trial")
def test_a_slow_index_is_waited_for(package, server, monkeypatch):
    server.hide_index = 99
    monkeypatch.setattr(prefix_channel, "_INDEXING_SECONDS", 600)
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: setattr(server, "hide_index", 0))
    monkeypatch.setattr(prefix_channel, "time", clock)
    assert publish_package(package, server.channel).result == "published"
    assert server.hide_index == 0


@pytest.mark.usefixtures("no_trial")
def test_a_channel_that_cannot_be_read_is_not_taken_for_empty(package, server, monkeypatch):
    verify = rune("publish", package, "--to", f"{server.url}/typo", "--dry-run", status=1)
    assert "/typo was not found" in verify.stderr
    server.private = True
    assert publish_package(package, server.channel, dry_run=True).result == "planned"
    monkeypatch.delenv("PREFIX_API_KEY")
    with pytest.raises(CheckError, match=r"(?s)cannot read the index.*401") as raised:
        publish_package(package, server.channel)
    assert "private channel" in raised.value.hint
    assert server.uploads == []


@pytest.mark.parametrize(
    ("end", "cause"), [("\n", "a newline"), ("\r", "a carriage return"), ("\xa0", "00A0")]
)
def test_a_key_that_no_header_can_hold_is_named(package, server, monkeypatch, end, cause):
    monkeypatch.setenv("PREFIX_API_KEY", TOKEN + end)
    with pytest.raises(RuneError, match=f"PREFIX_API_KEY holds .*{cause}") as raised:
        publish_package(package, server.channel, dry_run=True)
    assert TOKEN not in str(raised.value)


def test_the_workflows_upload_sends_the_source_first_and_can_be_rerun(package, server):
    workflow = yaml.safe_load((TOP / ".github/workflows/release.yml").read_text())
    script = workflow["jobs"]["publish"]["steps"][-1]["run"]
    Path("dist").symlink_to(package.parent)
    env = {"PREFIX_SERVER_URL": server.url, "PREFIX_CHANNEL": "mine", "TMPDIR": Path.cwd()}
    assert env.keys() >= workflow["env"].keys()
    env["GITHUB_REF_NAME"] = f"v{__version__}"
    server.status = 302
    call("bash", "-ec", f"sleep() {{ tries=99; }}; {script}", env=env, status=1)
    assert server.uploads == [SOURCE]
    server.status, server.only = 403, "rune-gpu"
    call("bash", "-ec", script, env=env, status=1)
    server.status = None
    call("bash", "-ec", script, env=env)
    assert indexed("served/mine") == indexed("served/mine", "rune-mojo") == [__version__]


def test_a_publish_killed_at_any_step_leaves_a_whole_index(package, repacked):
    call(sys.executable, "-c", ADD, package, 99)
    newer, renames = repacked("99.0"), 0
    while call(sys.executable, "-c", ADD, newer, renames, status=None).returncode == -9:
        assert indexed() == [__version__]
        renames += 1
    assert renames >= 2
    assert indexed() == [__version__, "99.0"]
    assert not list(Path("channel").rglob("*partial"))


def test_publishes_at_once_are_all_indexed(repacked):
    versions = ["7.0", "8.0", "9.0", "9.0"]
    packages = [repacked(version) for version in versions]
    publishes = [subprocess.Popen([sys.executable, "-c", ADD, path, "99"]) for path in packages]
    assert [process.wait() for process in publishes] == [0] * 4
    assert indexed() == ["7.0", "8.0", "9.0"]


@pytest.mark.usefixtures("no_trial")
def test_a_server_is_asked_what_it_has_and_a_conflict_is_compared(package, repacked, server):
    assert publish_package(package, server.channel).result == "published"
    assert publish_package(package, server.channel).result == "unchanged"
    changed = repacked(mojo=OTHER)
    with pytest.raises(CheckError, match="different content"):
        publish_package(changed, server.channel)
    assert len(server.uploads) == 2

    # As if another publisher had come between the question and the upload.
    server.hide_index = 3
    assert publish_package(repacked(), server.channel).result == "unchanged"
    assert len(server.uploads) == 4
    server.hide_index = 99
    with pytest.raises(CheckError, match="does not list it to compare"):
        publish_package(changed, server.channel)


@pytest.mark.usefixtures("no_trial")
@pytest.mark.parametrize(("status", "hint"), [(401, "PREFIX_API_KEY"), (500, "again later")])
def test_a_refusal_is_explained_without_the_token(package, server, status, hint):
    server.status = status
    with pytest.raises(CheckError) as raised:
        publish_package(package, server.channel)
    assert hint in raised.value.hint
    assert f"HTTP {status}" in raised.value.message
    assert "already has" not in raised.value.message
    assert TOKEN not in str(raised.value)


@pytest.mark.usefixtures("no_trial")
def test_in_a_github_workflow_the_key_comes_from_oidc(package, server, monkeypatch):
    monkeypatch.delenv("PREFIX_API_KEY")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{server.url}/identity?job=1")
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "for-this-job")
    assert publish_package(package, server.channel).result == "published"
    assert server.minted == 2


@pytest.mark.parametrize(
    "address",
    [
        f"https://me:{TOKEN}@127.0.0.1/mine",
        f"https://127.0.0.1/t/{TOKEN}/mine",
        "ftp://127.0.0.1/x",
        "https://127.0.0.1/",
        "https://127.0.0.1/channels",
        "https://127.0.0.1/channels/@owner",
        "file://host/channel",
        "",
    ],
)
def test_a_bad_address_is_refused_and_not_repeated(address):
    with pytest.raises(RuneError) as raised:
        publish_package(Path("none.conda"), address)
    assert "none.conda" not in str(raised.value)
    assert TOKEN not in str(raised.value)


@pytest.mark.parametrize(
    "destination",
    [
        "channel/noarch",
        "channel/noarch/.",
        "channel/linux-64/",
        "file:///channel/noarch",
        "https://127.0.0.1/mine/noarch",
        "https://127.0.0.1/owner/mine/noarch/",
    ],
)
def test_a_subdirectory_is_not_taken_for_a_channel(destination):
    with pytest.raises(RuneError, match=r"is a channel's \S+ subdirectory"):
        publish_package(Path("none.conda"), destination)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("name", "name"),
        ("channels/name/", "name"),
        ("channels/name/packages/rune-gpu", "name"),
        ("owner/name", "owner/name"),
        ("channels/@owner/name", "owner/name"),
        ("channels/%40owner/name#top", "owner/name"),
        ("channels/@owner/name/packages/rune-gpu", "owner/name"),
    ],
)
def test_the_addresses_that_the_site_shows_name_their_channel(path, name):
    for server in ("https://prefix.dev", "prefix.dev"):
        parsed = prefix_channel.PrefixChannel.parse(f"{server}/{path}")
        assert (parsed.server, parsed.name) == ("https://prefix.dev", name)


def test_a_release_tag_must_name_the_version():
    call(sys.executable, TOP / ".ci/version.py", f"v{__version__}")
    call(sys.executable, TOP / ".ci/version.py", "v0.0.0", status=1)
