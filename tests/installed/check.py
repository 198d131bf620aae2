"""Installs talweg as a user would, in a new environment outside the checkout, and uses it there.

python tests/installed/check.py [--git] [--lowest] [--extra NAME] [REQUIREMENT]...
"""

import argparse
import os
import subprocess
import tomllib
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [each.replace(">=", "==") for each in project["dependencies"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--git", action="store_true", help="from the last commit, not a wheel")
    parser.add_argument("--lowest", action="store_true", help="each dependency at its floor")
    parser.add_argument("--extra", choices=["reproduce", "spark", "torch"])
    parser.add_argument("requirements", nargs="*", help="to install too, such as torch==2.13.0")
    arguments = parser.parse_args()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    with TemporaryDirectory(prefix="talweg-installed-") as name:
        folder = Path(name)
        environment["PYSPARK_PYTHON"] = str(folder / "user" / "bin" / "python")

        def python(place, *words):
            command = [folder / place / "bin" / "python", *words]
            subprocess.run(command, cwd=folder, env=environment, check=True)

        # The tools have an environment of their own, so they cannot stand in for a dependency.
        venv.create(folder / "tools", with_pip=True)
        venv.create(folder / "user")
        source = f"git+{ROOT.as_uri()}"
        if arguments.git:  # The pip of Python 3.11 refuses a URL with no host.
            python("tools", "-m", "pip", "install", "--quiet", "--upgrade", "pip")
        else:
            python("tools", "-m", "pip", "install", "--quiet", "build")
            python("tools", "-m", "build", "--quiet", "--outdir", "dist", ROOT)  # By the sdist.
            [source] = (wheel.as_uri() for wheel in folder.glob("dist/*.whl"))
        extras = [arguments.extra] if arguments.extra else []
        pip = "-m", "pip", "--python", folder / "user", "install", "--quiet", "--no-compile"
        others = [*arguments.requirements, *(floors() if arguments.lowest else ())]
        python("tools", *pip, f"talweg[{','.join(extras)}] @ {source}", *others)
        python("user", "-I", HERE / "jobs.py", *extras)
    print("The installed talweg works")


if __name__ == "__main__":
    main()
