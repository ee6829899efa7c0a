"""Agents for containers: the published Linux release, installed into a layer whatever the operator's system is."""

import re
import shlex
from collections.abc import Callable, Mapping

from fairtrial.agents.base import Package
from fairtrial.agents.installation_parts import LAUNCHER, QUIET
from fairtrial.agents.installation_pypi import STARTER
from fairtrial.core.errors import BadInput
from fairtrial.sandbox.containers.images import DEFAULT_IMAGE, node_image
from fairtrial.sandbox.containers.layers import GATHER, GIVEN, Layer
from fairtrial.sandbox.containers.sandbox import Container

_NPM_DOWNLOAD = """
mkdir -p "$top/node/bin" && cd "$top" && echo '{}' >package.json
npm install --cache /tmp/downloads --ignore-scripts --include=optional --no-audit --no-fund --no-update-notifier "$@"
rm -rf /tmp/downloads
"""
# As on the host, no script of a dependency runs. The package's own may put its native program in place.
_NPM = """
cd "$top"
found=$(node -p "require('./node_modules/$name/package.json').version")
test "$found" = "$version" || { echo "npm chose $found in its place. Give the whole version." >&2; exit 1; }
(cd "node_modules/$name" && sh -c "$(node -p "(require('./package.json').scripts || {}).postinstall || ''")")
file=$(readlink -f "node_modules/.bin/$program")
test -f "$file" || { echo "That release has no program $program." >&2; exit 1; }
before=
if head -c 200 "$file" | head -n 1 | grep -aq '^#!.*[/ ]node'; then
    cp "$(node -p process.execPath)" node/bin/node
    before="$top/node/bin/node $(head -n 1 "$file" | tr -d '\\r' | sed 's|^#!.*[/ ]node||')"
fi
printf '#!/bin/sh\\nexec %s "%s" "$@"\\n' "$before" "$file" >"$launcher"
"""
_NPM_STARTS = f"if test -e node/bin/node; then node/bin/node --version; else ./{LAUNCHER} --version; fi"
_PYPI_DOWNLOAD = """
python3 -m venv /tmp/pip
/tmp/pip/bin/python -m pip install -q --no-cache-dir --disable-pip-version-check --no-compile --target /tmp/site "$@"
rm -rf /tmp/pip
"""
_PYPI = f"""
python3 -I {GIVEN}/{GATHER.name} "$top/python" /tmp/site
cp {GIVEN}/{STARTER.name} "$top/start.py"
(cd "$top" && ln -s python/lib/python*/site-packages site)
printf '#!/bin/sh\\nexec "%s" -I "%s" "%s" "$@"\\n' "$top/python/bin/python" "$top/start.py" "$program" >"$launcher"
rm -rf /tmp/site
"""


def layer_of(package: Package, version: str, name: str) -> Layer:
    top, is_npm = f"/sandbox/agents/{name}", package.registry == "npm"
    words = {"top": top, "launcher": f"{top}/{LAUNCHER}", "name": package.name, "version": version}
    lines = [f"{key}={shlex.quote(value)}" for key, value in (words | {"program": package.program}).items()]
    lines += [
        "export " + " ".join(f"{key}={value}" for key, value in QUIET.items()),
        "set -- " + shlex.join([f"{package.name}{'@' if is_npm else '=='}{version}", *package.pins]),
    ]
    download = "\n".join([*lines, _NPM_DOWNLOAD if is_npm else _PYPI_DOWNLOAD])
    script = "\n".join([*lines, _NPM if is_npm else _PYPI, 'chmod 755 "$launcher"'])
    files = {} if is_npm else {path.name: path.read_text("utf-8") for path in (GATHER, STARTER)}
    base = node_image(package.node) if is_npm else DEFAULT_IMAGE
    return Layer(f"{package.name} {version}", base, top, script, download, files, check=_NPM_STARTS * is_npm)


def current_version(
    package: Package, sandbox: Container, environ: Mapping[str, str], say: Callable[[str], None]
) -> str:
    """Asked from a container, since the operator may have neither npm nor pip."""
    name = shlex.quote(package.name)
    if package.registry == "npm":
        base, script = (
            node_image(package.node),
            f'found=$(npm view --no-update-notifier {name} version); echo "($found)"',
        )
    else:
        base, script = DEFAULT_IMAGE, f"python3 -m venv /tmp/pip; /tmp/pip/bin/python -m pip index versions {name}"
    said = sandbox.builder(say).ask(Layer(package.name, base, "", "", download=script), environ)
    if found := re.search(r"\((\d[^)\s]*)\)", said):
        return found[1]
    raise BadInput(f"The registry names no current release of {package.name}. Set agent_version.")
