"""The `mini-swe-agent` agent, which runs mini-swe-agent and reads its trajectory file.

Sources, in its package: run/mini.py, config/mini.yaml, agents/default.py and models/litellm_model.py.

A mini.yaml in the task's tree replaces its prompts. It stops itself after $3 at LiteLLM's prices, and the trial is then
graded and flagged `exit`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairtrial.agents import output_parsing
from fairtrial.agents.base import Agent, AgentCall, AgentCommand, ProviderDefaults, SelfReport
from fairtrial.agents.installed import AgentPackage
from fairtrial.agents.output_parsing import MAX_REQUESTS, count_at, list_at, str_at, value_at
from fairtrial.agents.providers import classify_litellm_error, configure_litellm, find_provider
from fairtrial.core.usage import RecordedRequest

_TRAJECTORY_FILE = "mini-trajectory.json"


class MiniSweAgent(Agent):
    name = "mini-swe-agent"
    needs_model = True
    # With LiteLLM 1.114.2, it crashes after its first answer.
    package = AgentPackage("pypi", "mini-swe-agent", "mini", pins=("litellm==1.81.10",))

    def get_default_provider(self, model: str | None, args: Sequence[str]) -> ProviderDefaults | None:
        return find_provider(model)

    def build_command(self, call: AgentCall) -> AgentCommand:
        model, env = configure_litellm(call)
        # Else it stops at a model that LiteLLM has no price for.
        env |= {"MSWEA_CONFIGURED": "true", "MSWEA_COST_TRACKING": "ignore_errors"}
        task = f"{call.home}/.mini-task.yaml"
        argv = [call.program, "--config=mini.yaml", f"--config={task}", f"--model={model}", "--yolo"]
        argv += ["--exit-immediately", f"--output={call.out}/{_TRAJECTORY_FILE}", *call.args]
        script = Path(__file__).with_name("mini_swe_agent_program.py")
        return AgentCommand([call.prompt_file, task, *argv], env, script=script)

    def parse_output(self, stdout: bytes, out: Path) -> SelfReport:
        trajectory = output_parsing.read_json_file(out / _TRAJECTORY_FILE)
        messages = list_at(trajectory, "messages")
        answers = [answer for message in messages if (answer := value_at(message, "extra.response")) is not None]
        status = str_at(trajectory, "info.exit_status")
        return SelfReport(
            failed=status not in ("", "Submitted"),
            fault=classify_litellm_error(status, str_at(messages[-1], "content") if messages else ""),
            requests=tuple(map(_parse_usage, answers)) if 0 < len(answers) <= MAX_REQUESTS else None,
            final_message=str_at(trajectory, "info.submission"),
        )


def _parse_usage(answer: Any) -> RecordedRequest:
    tokens = output_parsing.split_cached_tokens(
        count_at(answer, "usage.prompt_tokens") or None,  # LiteLLM writes 0 where the provider gave no count
        count_at(answer, "usage.prompt_tokens_details.cached_tokens") or 0,
        count_at(answer, "usage.cache_creation_input_tokens") or 0,
        count_at(answer, "usage.completion_tokens"),
    )
    return RecordedRequest(requested=str_at(answer, "model"), tokens=tokens, source="agent")


AGENT = MiniSweAgent()
