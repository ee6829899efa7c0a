"""Runs an arm's `setup` commands in a session."""

from fairtrial.core.faults import FAULT_EXIT_CODE, FaultError, FaultKind
from fairtrial.execution.launcher import connect_to_gateway
from fairtrial.execution.run_agent import Evidence
from fairtrial.execution.spec import AgentSpec
from fairtrial.gateway.interface import GatewayConfig
from fairtrial.host.host import Host
from fairtrial.model.experiment import Arm
from fairtrial.sandbox.session import SandboxSession


def run_arm_setup(arm: Arm, agent: AgentSpec, session: SandboxSession, host: Host, evidence: Evidence | None) -> None:
    """Run the commands with the network and variables of `agent`, and no model. Raise FaultError if one fails."""
    timeout = max(phase.timeout for phase in arm.phases)
    config = GatewayConfig(
        base_url=None, get_key=lambda _: None, allowed_hosts=agent.allowed_hosts, environ=host.environ
    )
    for number, command in enumerate(arm.setup, 1):
        with connect_to_gateway(config, host, agent.has_open_network) as connection:
            env = connection.env | agent.variables
            result = session.run(
                command, timeout=timeout, env=env, network=agent.has_open_network, gateway=connection.socket
            )
        if evidence:
            evidence.add_output(f"0-setup{number}", result)
        if result.start_problem:
            raise FaultError(FaultKind.SETUP, result.start_problem)
        if result.exit_code != 0:
            how = "timed out" if result.timed_out else f"exited {result.exit_code}"
            kind = FaultKind.REPORTED if result.exit_code == FAULT_EXIT_CODE else FaultKind.SETUP
            raise FaultError(kind, f"setup {how}: {host.output_tail(result, lines=3)}")
