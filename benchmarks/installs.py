"""Install the last commit into new environments, and run the smoke test in each.

python -m benchmarks.installs [--route ROUTE ...] [--python VERSION ...] [--dependencies WHICH ...]

With no options: a wheel, an sdist and a git URL, with the lowest and the newest
dependencies that we declare. It needs git, and uv from the `test` extra.
"""

import argparse
import os
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

ROUTES = ("wheel", "sdist", "git")
PYTHONS = (sys.executable,)
RESOLUTIONS = {"lowest": "lowest-direct", "newest": "highest"}
UV = (sys.executable, "-m", "uv")


def run_command(directory: Path, *command: str | Path) -> str:
    # The routes share a bytecode cache, since compiling takes longer than the smoke test.
    environment_variables = os.environ | {
        "PYTHONPATH": "",
        "PYTHONPYCACHEPREFIX": str(directory / "bytecode"),
    }
    return subprocess.run(
        command,
        cwd=directory,
        env=environment_variables,
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def build_distributions(directory: Path) -> dict[str, str]:
    """Return the install source of each route, built from a clone to exclude untracked files."""
    run_command(directory, "git", "clone", Path(__file__).parents[1], "clone")
    run_command(directory, *UV, "build", "clone", "--sdist", "--wheel", "--out-dir", "dist")
    (wheel,), (sdist,) = directory.glob("dist/*.whl"), directory.glob("dist/*.tar.gz")
    return {
        "wheel": str(wheel),
        "sdist": str(sdist),
        "git": f"git+{(directory / 'clone').as_uri()}",
    }


def install_package(directory: Path, source: str, python: str, dependencies: str) -> Path:
    """Install `source` in a new environment, and return the path of its interpreter."""
    environment = directory / f"{Path(python).name}-{dependencies}"
    run_command(directory, *UV, "venv", "--clear", "--python", python, environment)
    install_command = (*UV, "pip", "install", "--python", environment)
    # Install the dependencies first: `lowest-direct` ignores transitive requirements.
    requirement_options = ("--requirements", "clone/pyproject.toml", "--only-binary", ":all:")
    run_command(
        directory, *install_command, *requirement_options, "--resolution", RESOLUTIONS[dependencies]
    )
    run_command(directory, *install_command, source)
    return Path(run_command(directory, *UV, "python", "find", environment).strip())


def find_missing_files(directory: Path, python: Path) -> list[str]:
    """Return the tracked files of the package, templates and grammar that were not installed."""
    locate_script = "import formulastan; print(*formulastan.__path__)"
    package = Path(run_command(directory, python, "-c", locate_script).strip())
    files = run_command(
        directory, "git", "-C", "clone", "ls-files", "formulastan", "templates", "grammar"
    )
    names = (name.removeprefix("formulastan/") for name in files.splitlines())
    return [name for name in names if not (package / name).exists()]


def check_installation(directory: Path, source: str, python: str, dependencies: str) -> str | None:
    try:
        installed = install_package(directory, source, python, dependencies)
        if missing := find_missing_files(directory, installed):
            return f"These files were not installed: {', '.join(missing)}."
        run_command(directory, installed, "-P", "clone/benchmarks/smoke_test.py")
    except subprocess.CalledProcessError as error:
        return str(error.stderr)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description="Install the last commit, and run the smoke test.")
    parser.add_argument("--route", nargs="+", choices=ROUTES, default=ROUTES)
    parser.add_argument("--python", nargs="+", default=PYTHONS, help="versions or paths")
    parser.add_argument("--dependencies", nargs="+", choices=RESOLUTIONS, default=RESOLUTIONS)
    arguments = parser.parse_args()
    combinations, results = product(arguments.python, arguments.dependencies, arguments.route), []
    with TemporaryDirectory() as name:
        sources = build_distributions(directory := Path(name))
        for python, dependencies, route in combinations:
            error = check_installation(directory, sources[route], python, dependencies)
            results.append(error is None)
            status = "works" if error is None else f"FAILS\n{error}"
            print(f"{route}, Python {python}, {dependencies} dependencies: {status}", flush=True)
    print(f"{sum(results)} of {len(results)} installs work.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
