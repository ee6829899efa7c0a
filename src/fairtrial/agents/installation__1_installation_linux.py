"""Agents for containers: the published Linux release, installed into a layer whatever the operator's system is."""

import re
import shlex
from collections.abc import Callable, Mapping

from fairtrial.agents.base import AgentPackage
from fairtrial.agents.installation_pypi import STARTER_SCRIPT
from fairtrial.agents.installation_recipe import LAUNCHER_NAME, NO_TELEMETRY_ENV
from fairtrial.core.errors import BadInput
from fairtrial.sandbox.containers.engine__1_images import DEFAULT_IMAGE, node_image
from fairtrial.sandbox.containers.layers import GATHER_SCRIPT, LAYER_INPUTS_FOLDER, LayerSpec
from fairtrial.sandbox.containers.sandbox__1_sandbox import ContainerSandbox

_NPM_DOWNLOAD_SCRIPT = """
mkdir -p "$top/node/bin" && cd "$top" && echo '{}' >package.json
npm install --cache /tmp/downloads --ignore-scripts --include=optional --no-audit --no-fund --no-update-notifier "$@"
rm -rf /tmp/downloads
"""
# As on the host, no script of a dependency runs. The package's own may put its native program in place.
_NPM_INSTALL_SCRIPT = """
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
_NPM_CHECK_SCRIPT = f"if test -e node/bin/node; then node/bin/node --version; else ./{LAUNCHER_NAME} --version; fi"
_PYPI_DOWNLOAD_SCRIPT = """
python3 -m venv /tmp/pip
/tmp/pip/bin/python -m pip install -q --no-cache-dir --disable-pip-version-check --no-compile --target /tmp/site "$@"
rm -rf /tmp/pip
"""
_PYPI_INSTALL_SCRIPT = f"""
python3 -I {LAYER_INPUTS_FOLDER}/{GATHER_SCRIPT.name} "$top/python" /tmp/site
cp {LAYER_INPUTS_FOLDER}/{STARTER_SCRIPT.name} "$top/start.py"
(cd "$top" && ln -s python/lib/python*/site-packages site)
printf '#!/bin/sh\\nexec "%s" -I "%s" "%s" "$@"\\n' "$top/python/bin/python" "$top/start.py" "$program" >"$launcher"
rm -rf /tmp/site
"""


def _define_container_layer(package: AgentPackage, version: str, name: str) -> LayerSpec:
    top, is_npm = f"/sandbox/agents/{name}", package.registry == "npm"
    words = {"top": top, "launcher": f"{top}/{LAUNCHER_NAME}", "name": package.name, "version": version}
    lines = [f"{key}={shlex.quote(value)}" for key, value in (words | {"program": package.program}).items()]
    lines += [
        "export " + " ".join(f"{key}={value}" for key, value in NO_TELEMETRY_ENV.items()),
        "set -- " + shlex.join([f"{package.name}{'@' if is_npm else '=='}{version}", *package.pins]),
    ]
    download = "\n".join([*lines, _NPM_DOWNLOAD_SCRIPT if is_npm else _PYPI_DOWNLOAD_SCRIPT])
    script = "\n".join([*lines, _NPM_INSTALL_SCRIPT if is_npm else _PYPI_INSTALL_SCRIPT, 'chmod 755 "$launcher"'])
    files = {} if is_npm else {path.name: path.read_text("utf-8") for path in (GATHER_SCRIPT, STARTER_SCRIPT)}
    base = node_image(package.node) if is_npm else DEFAULT_IMAGE
    return LayerSpec(f"{package.name} {version}", base, top, script, download, files, check=_NPM_CHECK_SCRIPT * is_npm)


def _query_latest_version(
    package: AgentPackage, sandbox: ContainerSandbox, environ: Mapping[str, str], say: Callable[[str], None]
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
    said = sandbox.layer_builder(say).capture_download_output(
        LayerSpec(package.name, base, "", "", download=script), environ
    )
    if found := re.search(r"\((\d[^)\s]*)\)", said):
        return found[1]
    raise BadInput(f"The registry names no current release of {package.name}. Set agent_version.")
