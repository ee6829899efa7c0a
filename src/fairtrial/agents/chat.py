"""The built-in `chat` agent, for any OpenAI-compatible endpoint. It needs no tool calling.

If no code block of the answer has a path, the first block goes to the tree's only file, or to the only file that the
prompt names.
"""

from pathlib import Path

from fairtrial.agents.base import Agent, AgentCall, AgentCommand


class ChatAgent(Agent):
    name = "chat"
    needs_model = True
    calls_tools = False

    def build_command(self, call: AgentCall) -> AgentCommand:
        return AgentCommand(call.args, script=Path(__file__).with_name("chat_program.py"))


AGENT = ChatAgent()
