"""The package installs outside its checkout and runs the quick start: `pytest -m install`."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parent.parent


def run(*command, folder):
    """With nothing of the checkout on the path, and a cold cache."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment |= {"SYMGEO_CACHE_DIR": str(folder / "cache"), "MPLBACKEND": "Agg"}
    done = subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, check=True
    )
    return done.stdout


def install_and_start(requirement, folder):
    """The new environment's Python, once the quick start has run in it."""
    builder = venv.EnvBuilder(with_pip=True)
    builder.create(folder / "env")
    python = builder.ensure_directories(folder / "env").env_exe
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", requirement, folder=folder)
    shutil.copy(ROOT / "examples" / "quickstart.py", folder)
    assert "Diffusion mean of 200 points" in run(python, "quickstart.py", folder=folder)
    assert (folder / "quickstart.png").stat().st_size > 10_000
    found = run(python, "-c", "import symgeo; print(symgeo.__file__)", folder=folder)
    assert Path(found.strip()).resolve().is_relative_to((folder / "env").resolve())
    return python


def test_a_wheel_without_extras(tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT, folder=tmp_path)
    (wheel,) = tmp_path.glob("symgeo-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "symgeo/py.typed" in archive.namelist()
    python = install_and_start(wheel, tmp_path)
    assert "numba" not in run(python, "-m", "pip", "freeze", folder=tmp_path).lower()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
@pytest.mark.slow
def test_a_git_url_with_the_fast_extra(tmp_path):
    url = ROOT.as_uri().replace("file://", "git+file://localhost")  # older pips want a host
    python = install_and_start(f"symgeo[fast] @ {url}", tmp_path)
    (tmp_path / "table.csv").write_text("lat,lon\n10,20\n-10,20\n0,30\n0,10\n")
    script = ROOT / "examples" / "mean_position.py"
    printed = run(python, script, "table.csv", "--backend", "numba", folder=tmp_path)
    lon = float(printed.split("longitude ")[1].split(",")[0])
    assert lon == pytest.approx(20, abs=0.2 * 5.8)  # a fifth of the standard error
