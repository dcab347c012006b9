"""Building from a checkout, from an sdist, and from an archive that has lost its symbolic links."""

import os
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


def build(builder, source, folder, version="standard"):
    (path,) = builder(str(source)).build(directory=str(folder), versions=[version])
    return path


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {entry.filename: entry.CRC for entry in archive.infolist()}


@pytest.fixture(scope="module", autouse=True)
def quick_builds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CFLAGS", "-O0")
        yield


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build(WheelBuilder, ROOT, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def unzipped(tmp_path_factory):
    """The source as `zipfile` unpacks `git archive`: each link is a file that holds its target."""
    folder = tmp_path_factory.mktemp("zip")
    paths = [ROOT / name for name in ("pyproject.toml", "hatch_build.py", "README.md")]
    for name in ("xla_launch", "metrics", "encapsulate"):
        paths += (ROOT / name).rglob("*")
    with zipfile.ZipFile(folder / "source.zip", "w") as archive:
        for path in paths:
            if path.is_symlink():
                archive.writestr(str(path.relative_to(ROOT)), os.readlink(path))
            elif "__pycache__" not in path.parts:
                archive.write(path, path.relative_to(ROOT))
        archive.extractall(folder / "source")
    assert (folder / "source/xla_launch/metrics").read_text() == "../metrics"
    return folder / "source"


def test_the_wheel_holds_one_package_and_runs_a_script_with_its_own_metrics(sandbox, wheel):
    installed = sandbox.folder / "site-packages"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(installed)
    assert [p.name for p in installed.iterdir() if p.suffix != ".dist-info"] == ["xla_launch"]
    sandbox.write("metrics.py", "OWNER = 'user'")
    sandbox.write(
        "script.py",
        """
        import metrics, xla_launch.encapsulate, xla_launch.metrics
        print(metrics.OWNER, *xla_launch.metrics.__path__, *xla_launch.encapsulate.__path__)
        """,
    )
    done = sandbox.command("--metrics-file", "run.prom", "script.py", PYTHONPATH=str(installed))
    package = installed / "xla_launch"
    assert done.stdout == f"user {package / 'metrics'} {package / 'encapsulate'}\n"
    assert sandbox.total("xla_launch_build_info") == 1


def test_the_wheel_has_the_extension_for_every_python_and_not_its_source(wheel):
    assert "-cp311-abi3-" in wheel
    native = [name for name in contents(wheel) if name.endswith((".so", ".c", ".h"))]
    assert native == ["xla_launch/native/_calls.abi3.so"]


def test_a_missing_compiler_or_header_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "nonesuch")
    with pytest.raises(SystemExit, match="needs a C compiler, and `nonesuch` was not found"):
        build(WheelBuilder, ROOT, tmp_path)
    monkeypatch.setenv("CC", "false")
    with pytest.raises(SystemExit, match="`false` could not build the C extension"):
        build(WheelBuilder, ROOT, tmp_path)
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    with pytest.raises(SystemExit, match="needs Python's headers"):
        build(WheelBuilder, ROOT, tmp_path)


def test_no_extra_asks_an_index_for_this_project(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        lines = archive.read(name).decode().splitlines()
    required = [line.partition(" ")[2] for line in lines if line.startswith("Requires-Dist:")]
    assert not any(line.startswith("xla-launch") for line in required)
    assert any(line.startswith("tensorboard") and "'dev'" in line for line in required)


def test_an_archive_without_links_builds_the_same_wheel(wheel, unzipped, tmp_path):
    assert contents(build(WheelBuilder, unzipped, tmp_path)) == contents(wheel)


@pytest.mark.slow
@pytest.mark.parametrize("has_links", [True, False])
def test_the_sdist_builds_the_same_wheel(wheel, unzipped, tmp_path, has_links):
    with tarfile.open(build(SdistBuilder, ROOT if has_links else unzipped, tmp_path)) as archive:
        archive.extractall(tmp_path / "sdist", filter="data")
    (source,) = (tmp_path / "sdist").iterdir()
    assert not (source / "tests").exists() and not [*source.rglob("*.so")]
    assert contents(build(WheelBuilder, source, tmp_path)) == contents(wheel)


def test_an_archive_without_links_says_why_it_cannot_be_used_in_place(sandbox, unzipped):
    with pytest.raises(SystemExit, match="an editable install needs xla_launch/encapsulate to be"):
        build(WheelBuilder, unzipped, sandbox.folder, "editable")
    done = sandbox.command("run", "script.py", PYTHONPATH=str(unzipped))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "lost its links; install it with `pip install .`" in done.stderr
    imported = sandbox.python("-c", "import xla_launch", PYTHONPATH=str(unzipped))
    assert imported.stderr.endswith(f"ImportError: {done.stderr}")
