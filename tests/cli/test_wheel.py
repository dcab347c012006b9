import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder


def test_the_wheel_holds_one_package_and_runs_a_script_with_its_own_metrics(sandbox):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[2])).build(
        directory=str(sandbox.folder), versions=["standard"]
    )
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
