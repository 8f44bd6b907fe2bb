"""Printing a conversation: as a run makes it, or from a stored run."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from orchestrator import Trail, events, to_plain
from orchestrator.cli.terminal import json_text, printable

COLOURS = ("cyan", "green", "magenta", "yellow", "blue", "red")
FLAGS = {"length": "cut by the token cap", "refusal": "refused", "empty": "empty"}
REPLIES_IN_VIEW = 3


class Printer:
    """Prints messages and values, giving each speaker a colour."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self._colours: dict[str, str] = {}
        self._needs_gap = False

    def gap(self) -> None:
        """An empty line, unless the last one was empty."""
        if self._needs_gap:
            self.console.line()
            self._needs_gap = False

    def heading(self, speaker: str) -> Text:
        colour = self._colours.setdefault(speaker, COLOURS[len(self._colours) % len(COLOURS)])
        return Text.assemble((printable(speaker), f"bold {colour}"))

    def message(self, sender: str, text: str, details: Mapping[str, Any] | None = None) -> None:
        """One turn. `details` is the whole message as plain data, if it came from a chat."""
        details = details or {}
        heading = self.heading(sender)
        if to := details.get("to"):
            heading.append(printable(f" (to {', '.join(map(str, to))})"), "dim")
        if flag := details.get("flag"):
            heading.append(printable(f" ({FLAGS.get(flag, flag)})"), "dim")
        self.gap()
        self.console.print(heading)
        for tool_round in details.get("rounds", ()):
            for use in tool_round["uses"]:
                call = f"{use['name']}({_clip(use['arguments'])}) -> {_clip(use['result'])}"
                self.console.print(
                    printable(f"  {call}"), style="red" if use.get("failed") else "dim"
                )
        # Indented, so that no text can pass for the heading of another speaker.
        body = printable(text).strip("\n")
        if self.console.is_terminal:
            body = Text("\n").join(Text(body).wrap(self.console, self.console.width - 2)).plain
        self.console.print(textwrap.indent(body, "  "), end="\n\n", soft_wrap=True)

    def value(self, plain: Any) -> None:
        """Text as it is, and other data as JSON."""
        if not isinstance(plain, str):
            plain = json_text(plain)
        self.console.print(printable(plain), soft_wrap=True)
        self._needs_gap = True

    def stored(self, plain: Any) -> None:
        """A stored message: as a conversation where it is or holds one, else as data."""
        fields = plain if isinstance(plain, dict) else {"": plain}
        chats = [name for name, value in fields.items() if _is_chat(value)]
        if not chats:
            self.value(plain)
            return
        for name in chats:
            for message in fields[name]:
                self.message(message["sender"], message["text"], message)
        if rest := {name: value for name, value in fields.items() if name not in chats}:
            self.value(rest)


class Transcript(Printer):
    """Prints each message of a run once it is whole.

    A terminal also shows the replies that are being written, token by token, in an area that is
    redrawn. So parallel replies never mix, and one that starts again leaves nothing behind.
    """

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._running: dict[Any, str] = {}
        self._writing: dict[Any, tuple[str, list[str]]] = {}
        self._announced: set[Any] = set()
        self._said: set[int] = set()
        self._has_output = False
        self._spinner = Spinner("dots", style="dim")
        self._live = Live(
            console=console, get_renderable=self._in_progress, transient=True, refresh_per_second=12
        )

    def __enter__(self) -> Transcript:
        if self.console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        unfinished, self._writing = self._writing, {}
        if self._live.is_started:
            self._live.stop()
        for node, pieces in unfinished.values():
            self.message(node, "".join(pieces), {"flag": "unfinished"})

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the cursor alone, so that a person can type."""
        was_live = self._live.is_started
        if was_live:
            self._live.stop()
        yield
        if was_live:
            self._live.start()

    def take(self, event: events.Event) -> None:
        match event:
            case events.NodeStarted():
                self._running[event.activation] = event.node
            case events.TextDelta():
                if event.restart:
                    self._writing.pop(event.activation, None)
                if event.text:
                    _, pieces = self._writing.setdefault(event.activation, (event.node, []))
                    pieces.append(event.text)
            case events.Emitted():
                self._emitted(event)
            case events.NodeFailed():
                self._writing.pop(event.activation, None)
                if event.retrying:
                    self._remark(f"{event.node} failed and will try again: {event.error}")
                else:
                    self._running.pop(event.activation, None)
            case events.NodeFinished():
                self._finished(event)

    @property
    def has_only_data(self) -> bool:
        """Whether the graph's own nodes have given outputs, none of which was shown."""
        return self._has_output and not self._said

    def has_said(self, message: Any) -> bool:
        """Whether `message` is a chat, or plain text, whose end is already on the screen."""
        if isinstance(message, str):
            return hash(message.strip()) in self._said
        return isinstance(message, Trail) and hash(_spoken(message)) in self._said

    def _emitted(self, event: events.Emitted) -> None:
        self._announced.add(event.activation)
        self._writing.pop(event.activation, None)
        if spoken := _spoken(event.value):
            self._say(spoken, event.value)
        elif isinstance(event.value, str):
            self._remark(f"{event.node}: {event.value}")
        else:
            self._remark(f"{event.node}: {json.dumps(to_plain(event.value), ensure_ascii=False)}")

    def _finished(self, event: events.NodeFinished) -> None:
        self._running.pop(event.activation, None)
        self._has_output |= event.depth == 0
        written = self._writing.pop(event.activation, None)
        announced = event.activation in self._announced
        self._announced.discard(event.activation)
        spoken = _spoken(event.output)
        # Most nodes pass on what another said. A speaker that repeats itself is still shown.
        own = spoken and spoken[0] == event.node and event.leaf and not announced
        if spoken and (own or hash(spoken) not in self._said):
            self._say(spoken, event.output)
        elif written and not announced:
            self._say((event.node, "".join(written[1])), None)

    def _say(self, spoken: tuple[str, str], message: Any) -> None:
        self._said |= {hash(spoken), hash(spoken[1].strip())}
        details = to_plain(message.last) if isinstance(message, Trail) else None
        self.message(*spoken, details if isinstance(details, dict) else None)

    def _remark(self, text: str) -> None:
        self.console.print(printable(text), style="dim")
        self._needs_gap = True

    def _in_progress(self) -> Group:
        """Called from the thread that redraws, so it reads copies."""
        width, height = self.console.size
        replies = list(islice(self._writing.copy().values(), REPLIES_IN_VIEW))
        lines_each = max(1, (height - 2) // max(1, len(replies)) - 1)
        parts: list[Any] = []
        for node, pieces in replies:
            tail = printable("".join(pieces)[-width * lines_each :]).strip("\n")
            lines = Text(tail).wrap(self.console, width - 2)[-lines_each:]
            parts += [self.heading(node), *(Text("  ") + line for line in lines)]
        names = ", ".join(dict.fromkeys(self._running.copy().values()))
        self._spinner.update(text=Text(printable(names)[: width - 3], style="dim"))
        return Group(*parts, self._spinner)


def _spoken(message: Any) -> tuple[str, str] | None:
    speak = getattr(message, "spoken", None)
    return speak() if callable(speak) else None


def _is_chat(plain: Any) -> bool:
    return (
        isinstance(plain, list)
        and bool(plain)
        and all(isinstance(item, dict) and {"sender", "text"} <= item.keys() for item in plain)
    )


def _clip(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= 100 else f"{line[:97]}..."
