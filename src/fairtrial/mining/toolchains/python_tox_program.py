"""Runs tox's commands in the project's one virtual environment, since making another would need the network."""

import configparser
import os
import re
import shlex
import subprocess
import sys

TOX = [sys.executable, "-m", "tox"]


def main() -> int:
    """Ask the real tox what each chosen environment runs, and run that. Return the exit status."""
    given = sys.argv[1:]
    if given[:1] in (["r"], ["run"], ["p"], ["run-parallel"]):
        given = given[1:]
    elif given and (not given[0].startswith("-") or given[0] in ("-h", "--help", "--version", "-l", "-a", "-av")):
        return subprocess.call([*TOX, *given])
    end = given.index("--") if "--" in given else len(given)
    chosen = [word for word in given[:end] if not re.fullmatch(r"-[pqrv]+|--parallel|--recreate|auto|all", word)]
    if not chosen and "TOXENV" not in os.environ:
        chosen = ["-e", "py"]  # there is only this Python
    keys = ["commands", "change_dir", "set_env", "env_tmp_dir", "deps", "dependency_groups"]
    asked = subprocess.run(
        [*TOX, "config", "-qq", "--colored", "no", *chosen, "-k", *keys, *given[end:]],
        stdout=subprocess.PIPE,
        text=True,
    )
    if asked.returncode:
        print(asked.stdout)
        return asked.returncode
    config = configparser.ConfigParser(interpolation=None)
    config.read_string(asked.stdout)
    return max(run_environment(name, config[name]) for name in config.sections() if name.startswith("testenv:"))


def run_environment(name: str, keys: configparser.SectionProxy) -> int:
    """Run one environment's commands up to the first that fails. Return 1 if one did."""
    env = dict(os.environ)
    env.update(re.findall(r"^(?!VIRTUAL_ENV)(\w+)=(.*)$", keys.get("set_env", ""), re.MULTILINE))
    if "random" in keys.get("deps", "") + keys.get("dependency_groups", ""):
        env["PYTEST_ADDOPTS"] = env.get("PYTEST_ADDOPTS", "").replace("-p no:randomly", "")
    os.makedirs(keys["env_tmp_dir"], exist_ok=True)
    for line in filter(None, keys.get("commands", "").splitlines()):
        print(f"{name}> {line}", flush=True)
        words = shlex.split(line.lstrip("-! "))
        words[0] = re.sub(r".*/\.tox/[^/]+/bin/", "", words[0])
        failed = subprocess.call(shlex.join(words), shell=True, cwd=keys["change_dir"], env=env) != 0
        if failed != line.startswith("!") and not line.startswith("-"):
            print(f"{name}: FAIL")
            return 1
    print(f"{name}: OK")
    return 0


if __name__ == "__main__":
    sys.exit(main())
