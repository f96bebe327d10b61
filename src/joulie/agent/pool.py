"""Pool mode: one agent for each node of this shard, started and stopped as nodes come and go."""

import asyncio
import logging
from functools import partial

from joulie.agent.controls import ControlFactory
from joulie.agent.node import AgentContext, NodeAgent
from joulie.api.errors import JoulieError
from joulie.service.lifecycle import wait_for_event

log = logging.getLogger(__name__)


class AgentPool:
    """Runs a `NodeAgent` for each node of this shard that the pool's selector matches."""

    def __init__(self, context: AgentContext, factory: ControlFactory) -> None:
        self._context = context
        self._factory = factory
        self._selector = context.settings.pool.selector
        # Neither a node's own agent nor a pool of other nodes is ours to undo.
        self._keeper = f"pool:{self._selector.text}"
        self._agents: dict[str, tuple[NodeAgent, asyncio.Task[None]]] = {}
        self._sweep_due = asyncio.Event()
        self._stopping = False

    async def run(self) -> None:
        """Run until `stop` is called and every node has been given back."""
        while not self._stopping:
            for name in self._context.view.node_names:
                self._resume_unfinished(name)
            await wait_for_event(self._sweep_due, self._context.settings.reconcile_interval)
        await asyncio.gather(*(task for _, task in self._agents.values()), return_exceptions=True)

    def stop(self) -> None:
        """Start giving every node back, after which `run` returns."""
        self._stopping = True
        self._sweep_due.set()
        for agent, _ in self._agents.values():
            agent.stop()

    def handle_change(self, name: str | None = None) -> None:
        """Start, wake or stop the agent of a node that changed; without a name, of all."""
        view = self._context.view
        if not view.known or self._stopping:
            return
        if name is None:
            self._sweep_due.set()
        for each in [name] if name else {*view.node_names, *self._agents}:
            if each not in self._agents:
                if self._is_member(each):
                    self._start(each)
            elif self._is_member(each):
                self._agents[each][0].handle_change()
            else:
                self._agents[each][0].stop()

    def _is_member(self, name: str) -> bool:
        node = self._context.view.node(name)
        return node is not None and self._selector.matches(node.metadata.labels)

    def _resume_unfinished(self, name: str) -> None:
        """Finish with a node that left while this agent was down, or its endpoint was."""
        view = self._context.view
        if not view.known or name in self._agents:
            return
        if self._is_member(name):
            self._start(name)
        elif (hardware := view.hardware(name)) and (journal := hardware.status.journal):
            unfinished = journal.entries or not hardware.status.stopped
            if unfinished and journal.keeper == self._keeper:
                self._start(name)

    def _start(self, name: str) -> None:
        controls = partial(self._factory.controls, name)
        agent = NodeAgent(name, self._context, self._keeper, None, controls)
        try:
            agent.handle_change() if self._is_member(name) else agent.stop()
        except JoulieError as exc:
            log.warning("leaving a node alone: %s", exc, extra={"node": name})
        else:
            self._agents[name] = agent, asyncio.create_task(self._run(name, agent))

    async def _run(self, name: str, agent: NodeAgent) -> None:
        try:
            await agent.run()
        except Exception:
            log.exception("the agent of one node failed", extra={"node": name})
            del self._agents[name]
        else:
            del self._agents[name]
            self.handle_change(name)  # it may have come back meanwhile
