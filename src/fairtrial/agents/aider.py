"""The `aider` agent, which runs Aider on one message.

Sources: https://aider.chat/docs/config/options.html, https://aider.chat/docs/llms/github.html, and exceptions.py,
models.py and io.py in its package.

Aider also reads .aider.conf.yml and .env from the task's tree, though the arm's `model` wins. It summarises a long
history with a weaker model. For a Copilot plan, an arm gives it `base_url = "https://api.githubcopilot.com"`,
`api_key_env` and `model = "openai/NAME"`.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairtrial.agents.base import Agent, AgentCall, AgentCommand, ProviderDefaults, SelfReport
from fairtrial.agents.installed import AgentPackage
from fairtrial.agents.providers import ANTHROPIC, classify_litellm_error, configure_litellm, find_provider, split_vendor
from fairtrial.gateway.model_names import CLAUDE_SHORT_NAMES

_HISTORY_FILE = ".aider.chat.history.md"
_MODEL_SETTINGS_FILE = ".fairtrial-aider.yml"
_DISABLED_OPTIONS = (
    *("check-update", "show-release-notes", "show-model-warnings", "analytics", "pretty", "fancy-input"),
    *("auto-commits", "dirty-commits", "gitignore", "detect-urls"),
    "stream",  # it does not ask for token counts in a stream, and takes one that breaks off for a whole answer
)
_LITELLM_ERROR_LINE = re.compile(r"^litellm\.(\w+):", re.MULTILINE)
_LAST_BANNER_LINE = re.compile(r"^Repo-map: .*", re.MULTILINE)
_END_OF_ANSWER_LINE = re.compile(r"^Tokens: .*", re.MULTILINE)


class AiderAgent(Agent):
    name = "aider"
    needs_model = True
    calls_tools = False
    scratch_globs = (".aider.tags.cache.v*/",)
    reply_mode = "restart"
    package = AgentPackage("pypi", "aider-chat", "aider")

    def get_default_provider(self, model: str | None, args: Sequence[str]) -> ProviderDefaults | None:
        return ANTHROPIC.provider if model in CLAUDE_SHORT_NAMES else find_provider(model)

    def build_command(self, call: AgentCall) -> AgentCommand:
        alias = call.model in CLAUDE_SHORT_NAMES
        model, env = configure_litellm(replace(call, model=f"anthropic/{call.model}") if alias else call)
        vendor, name = split_vendor(call.model)
        # Its edit format goes by the exact name. But to LiteLLM, a bare "gemini-" name means Vertex AI.
        if alias or (name == call.model and vendor and vendor.name != "gemini"):
            model = name
        argv = [call.program, f"--model={model}", f"--message-file={call.prompt_file}", "--yes-always"]
        argv.append(f"--chat-history-file={call.home}/{_HISTORY_FILE}")
        argv.append(f"--input-history-file={call.home}/.aider.input.history")
        argv += [f"--no-{option}" for option in _DISABLED_OPTIONS]
        if call.continuing:
            argv.append("--restore-chat-history")
        # It lets a project's .env replace its variables, but not those that a flag sets.
        argv += [f"--set-env={variable}={value}" for variable, value in env.items()]
        # With a fresh list of prices there, it downloads none, and so knows the same models on every day.
        files = {".aider/caches/model_prices_and_context_window.json": '{"none": {}}'}
        # LiteLLM cannot place a bare name that is newer than its own list.
        if call.base_url and vendor and model == name:
            extra = {"name": "aider/extra_params", "extra_params": {"custom_llm_provider": vendor.name}}
            files[_MODEL_SETTINGS_FILE] = json.dumps([extra])
            argv.append(f"--model-settings-file={call.home}/{_MODEL_SETTINGS_FILE}")
        if not call.continuing:
            files[_HISTORY_FILE] = ""
        return AgentCommand([*argv, *call.args], env, files)

    def parse_output(self, stdout: bytes, out: Path) -> SelfReport:
        """Find Aider's last answer or error. It always exits 0, and its token counts are too rounded to use."""
        *answers, tail = _END_OF_ANSWER_LINE.split(stdout.decode(errors="replace"))
        if errors := list(_LITELLM_ERROR_LINE.finditer(tail)):
            # Leave out its own advice, which mentions quotas at every rate limit.
            message = tail[errors[-1].start() :].partition("The API provider")[0]
            return SelfReport(failed=True, fault=classify_litellm_error(errors[-1][1], message))
        return SelfReport(final_message=_LAST_BANNER_LINE.split("".join(answers[-1:]), maxsplit=1)[-1].strip())


AGENT = AiderAgent()
