"""Runs one graph: a lone successor in the same task, and a task for each further branch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from orchestrator.runtime.activation import Activation, activate
from orchestrator.runtime.crew import Crew
from orchestrator.runtime.plan import QUIET
from orchestrator.runtime.question import Question
from orchestrator.runtime.router import Router
from orchestrator.runtime.signals import Failed, Suspended


class Scheduler(Router):
    _crew: Crew | None = None
    _questions: list[Question] | None = None  # not None once a branch has suspended

    async def execute(self) -> Any:
        """Run until nothing is running or waiting, and give the message at END."""
        recorder = self.run.recorder
        ready: Sequence[Activation] | None = None if recorder is None else recorder.restore(self)
        if ready is None:
            ready = self._send_from(self.entry())
        while True:
            if len(ready) == 1:
                ready = await self._follow(ready[0])
            if ready:
                await self._fork(ready)
            if self._questions is not None:
                raise Suspended(self._questions)
            if self.slots and recorder is not None and (ready := recorder.latecomers(self)):
                continue
            if self.finisher is not None or not self.plan.routes[QUIET]:
                return self.result()
            await self.run.root.breathe()
            ready = self._send_from(idle := self.quiet())
            if not ready and (idle.edge is None or idle.edge.max is None) and not self.finisher:
                return self.result()

    def _send_from(self, terminal: Activation) -> Sequence[Activation]:
        ready = self.settle(terminal, terminal.message)
        if self.run.recorder is not None and terminal.edge is not None:
            self.run.recorder.decided(terminal)
        return ready

    async def _fork(self, branches: Sequence[Activation]) -> None:
        async with Crew(self.run) as crew:
            self._crew = crew
            for branch in branches:
                crew.spawn(self._follow, branch)
        self._crew = None

    async def _follow(self, activation: Activation) -> Sequence[Activation]:
        """Follow one branch to its end. Gives the branches of a fork, if there is no crew yet."""
        root = self.run.root
        cap = self.plan.max_steps if self.plan.loops and self.run.capped else None
        while True:
            root.fuel -= 1
            if root.fuel < 0:
                await root.breathe()
            self.count += 1
            if cap is not None and self.count > cap:
                raise self._capped(activation)
            try:
                ready = await activate(activation)
            except Suspended as suspension:
                if self._questions is None:
                    self._questions = []
                self._questions += suspension.questions
                return ()
            if len(ready) != 1:
                if not ready or self._crew is None:
                    return ready
                for branch in ready[1:]:
                    self._crew.spawn(self._follow, branch)
            activation = ready[0]

    def _capped(self, activation: Activation) -> Failed:
        plan = self.plan
        loop = plan.loops.get(activation.node) or next(iter(plan.loops.values()))
        return Failed(
            f"graph {plan.name!r} reached max_steps={plan.max_steps} in the loop through "
            f"{', '.join(loop)}; give one of its edges max=, raise max_steps, or pass "
            "until=Steps(n)",
            activation.node.name,
        )
