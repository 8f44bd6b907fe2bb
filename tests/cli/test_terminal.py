"""The command on a pseudo-terminal, as a person sees it."""

import json
import os
import pty
import select
import sys
from contextlib import contextmanager
from subprocess import Popen

from tests.support.processes import COMMAND, environment

# Makes the terminal the controlling one, so that typing Ctrl-C sends SIGINT.
LOGIN = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"


class Screen:
    def __init__(self, end, process):
        self.end, self.process, self.unread = end, process, b""

    def expect(self, text):
        """Wait for `text`, and give what came before it."""
        while text.encode() not in self.unread:
            assert select.select([self.end], [], [], 60)[0], self.unread
            self.unread += os.read(self.end, 65536)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def type(self, text):
        os.write(self.end, text.encode())


@contextmanager
def terminal(folder, line):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", LOGIN, *COMMAND, *line.split()]
    env = environment(TERM="xterm", COLUMNS="80", LINES="24")
    with Popen(command, cwd=folder, env=env, stdin=theirs) as process:
        os.close(theirs)
        try:
            yield Screen(ours, process)
        finally:
            process.kill()
            os.close(ours)


def test_tokens_show_before_the_reply_is_whole_and_speakers_have_colours(cli, tmp_path):
    (tmp_path / "slow.py").write_text("""
from flows import *

async def poet(chat: Chat, ctx) -> Chat:
    await ctx.emit_text("Roses are")
    while not Path("go").exists():
        await anyio.sleep(0.01)
    return chat.say("poet", "Roses are red.")

flow = line("verse", greet, poet)
""")
    with terminal(tmp_path, "run slow.py:flow x") as screen:
        seen = screen.expect("Roses are")
        assert "\x1b[1;36mhost" in seen
        assert "\x1b[1;32mpoet" in seen
        (tmp_path / "go").touch()
        screen.expect("Roses are red.")
        screen.expect("completed (2 steps)")
        assert screen.process.wait(60) == 0


def test_a_person_is_asked_after_what_was_said_and_may_leave_and_come_back(cli, tmp_path):
    (tmp_path / "form.py").write_text("from flows import *\nflow = line('form', greet, size)")
    with terminal(tmp_path, "run form.py:flow x --out o") as screen:
        assert "Welcome." in screen.expect("How many?")
        screen.expect("> ")
        screen.type("\x03")
        screen.expect("to go on: orchestrator resume o --flow form.py:flow")
        assert screen.process.wait(60) == 130
    with terminal(tmp_path, "resume o --flow form.py:flow") as screen:
        for answer in ("several\n", "7\n"):
            screen.expect("> ")
            screen.type(answer)
        screen.expect("completed")
        assert screen.process.wait(60) == 0
    assert json.loads((tmp_path / "o/result.json").read_text())["output"] == 7
