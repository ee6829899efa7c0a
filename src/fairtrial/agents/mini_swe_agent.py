"""mini-swe-agent."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairtrial.agents.base import Account, Agent, Call, Invocation, Package, Provider
from fairtrial.agents.testimony import (
    MOST_REQUESTS,
    count_at,
    dig,
    disjoint,
    document_at,
    list_at,
    litellm_fault,
    text_at,
)
from fairtrial.agents.vendors import litellm_route, provider_of
from fairtrial.core.usage import Request

_TRAJECTORY = "mini-trajectory.json"


class MiniSweAgent(Agent):
    name = "mini-swe-agent"
    needs_model = True

    def package(self, args: Sequence[str]) -> Package:
        # With LiteLLM 1.114.2, it crashes after its first answer.
        return Package("pypi", "mini-swe-agent", "mini", pins=("litellm==1.81.10",))

    def provider(self, model: str | None, args: Sequence[str]) -> Provider | None:
        return provider_of(model)

    def invocation(self, call: Call) -> Invocation:
        model, env = litellm_route(call)
        # Else it stops at a model that LiteLLM has no price for.
        env |= {"MSWEA_CONFIGURED": "true", "MSWEA_COST_TRACKING": "ignore_errors"}
        task = f"{call.home}/.mini-task.yaml"
        argv = [call.program, "--config=mini.yaml", f"--config={task}", f"--model={model}", "--yolo"]
        argv += ["--exit-immediately", f"--output={call.out}/{_TRAJECTORY}", *call.args]
        script = Path(__file__).with_name("mini_swe_agent_program.py")
        return Invocation([call.prompt_file, task, *argv], env, script=script)

    def account(self, stdout: bytes, out: Path) -> Account:
        trajectory = document_at(out / _TRAJECTORY)
        messages = list_at(trajectory, "messages")
        answers = [answer for message in messages if (answer := dig(message, "extra.response")) is not None]
        status = text_at(trajectory, "info.exit_status")
        return Account(
            failed=status not in ("", "Submitted"),
            fault=litellm_fault(status, text_at(messages[-1], "content") if messages else ""),
            requests=tuple(map(_request, answers)) if 0 < len(answers) <= MOST_REQUESTS else None,
            final_message=text_at(trajectory, "info.submission"),
        )


def _request(answer: Any) -> Request:
    tokens = disjoint(
        count_at(answer, "usage.prompt_tokens") or None,  # LiteLLM writes 0 where the provider gave no count
        count_at(answer, "usage.prompt_tokens_details.cached_tokens") or 0,
        count_at(answer, "usage.cache_creation_input_tokens") or 0,
        count_at(answer, "usage.completion_tokens"),
    )
    return Request(requested=text_at(answer, "model"), tokens=tokens, source="agent")


AGENT = MiniSweAgent()
