"""What policies have seen of one run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from orchestrator.errors import describe
from orchestrator.runtime.activation import Activation
from orchestrator.runtime.markers import DROP
from orchestrator.runtime.policies import Policy, Repeats, Seconds, Signal, Steps, When
from orchestrator.runtime.result import Stop
from orchestrator.runtime.signals import Failed
from orchestrator.trail import Trail

if TYPE_CHECKING:
    from orchestrator.runtime.run import Run


class Watch:
    def __init__(self, run: Run, rules: Sequence[Policy]) -> None:
        self.run, self._rules = run, rules
        leaves = [leaf for rule in rules for leaf in rule.leaves()]
        self.alarms = [leaf for leaf in leaves if isinstance(leaf, Seconds | Signal)]
        self.counts_steps = any(isinstance(leaf, Steps) for leaf in leaves)
        self._predicates = [leaf for leaf in leaves if isinstance(leaf, When)]
        self._counts_repeats = any(isinstance(leaf, Repeats) for leaf in leaves)
        self._streaks: dict[str | None, tuple[Any, int]] = {}

        self.node: str | None = None
        self.before_step = False
        self.said: dict[str | None, tuple[str, str]] = {}
        """The latest (speaker, text) by speaker and by node, and of anyone under None."""
        self.streak = 0
        self.true: list[When] = []

    def matches(self, activation: Activation, output: Any) -> bool:
        """Whether an edge's policy holds for this output of the edge's source."""
        self.said.clear()
        self._hear(activation, output)
        self._test(output)
        self.before_step = True
        return self._reason() is not None

    def see(self, activation: Activation, output: Any) -> None:
        """Halt the run if this output makes its `until` hold."""
        if output is not DROP or activation.inner is not None:
            self.node = activation.node.name
            if activation.node.leaf:  # a container only passes on what its steps have said
                self._hear(activation, output)
            try:
                self._test(output)
            except Failed as failure:
                raise self.run.halt(failure.stop, failure.error) from None
        self.enforce()

    def recall(self, activation: Activation, output: Any) -> None:
        """Count a recorded output towards `Repeats`. It was judged when it was new."""
        if self._counts_repeats and output is not DROP:
            self._hear(activation, output)
            self.said.clear()
            self.node, self.streak = None, 0

    def enforce(self, *, before_step: bool = False) -> None:
        self.before_step = before_step
        if (reason := self._reason()) is not None:
            raise self.run.halt(Stop("stopped", reason, self.node))

    async def alarm(self, policy: Seconds | Signal) -> None:
        await policy.wait(self)
        self.node = None
        self.enforce()

    def _reason(self) -> str | None:
        for rule in self._rules:
            if (reason := rule.check(self)) is not None:
                return reason
        return None

    def _test(self, output: Any) -> None:
        self.true = []
        for policy in self._predicates:
            try:
                if policy.predicate(output):
                    self.true.append(policy)
            except Exception as error:
                reason = f"{policy!r} failed on the output of {self.node!r}: {describe(error)}"
                raise Failed(reason, self.node, error) from error

    def _hear(self, activation: Activation, output: Any) -> None:
        name = self.node = activation.node.name
        said = self._utterance(name, activation.message, output)
        if said is None and activation.inner is not None:
            said = self._utterance(name, *activation.inner)
        if said is None:
            self.said.pop(None, None)
            self.said.pop(name, None)
        else:
            self.said[None] = self.said[name] = self.said[said[0]] = said
        if not self._counts_repeats:
            return
        if said is not None:
            text = said[1].strip()
            self.streak = max(self._extend(said[0], text), self._extend(None, text))
        elif not hasattr(output, "spoken"):
            self.streak = self._extend(name, output)

    def _utterance(self, name: str, message: Any, output: Any) -> tuple[str, str] | None:
        """Who has just said what. A node that passes on a chat or the task has said nothing."""
        if isinstance(output, str):
            return None if output is message is self.run.message else (name, output)
        if output is message or not hasattr(output, "spoken"):
            return None
        if isinstance(output, Trail) and isinstance(message, Trail) and output.last is message.last:
            return None
        spoken: tuple[str, str] | None = output.spoken()
        return spoken

    def _extend(self, speaker: str | None, value: Any) -> int:
        earlier, length = self._streaks.get(speaker, (None, 0))
        length = length + 1 if (earlier == value) is True else 1
        self._streaks[speaker] = value, length
        return length
