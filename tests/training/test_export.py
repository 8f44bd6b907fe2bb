from pathlib import Path

import anyio
import pytest

from orchestrator import END, START, Graph, InputError
from orchestrator.graphs.study import evaluate_sync
from orchestrator.graphs.training import export_chats
from orchestrator.nodes import Agent, Chat, Image
from orchestrator.nodes.models import ToolCall
from orchestrator.nodes.testing import ScriptedModel
from tests.camel.cast import Troupe
from tests.training.miniature import chat, lines


def path(*nodes):
    graph = Graph("flow")
    graph.path(START, *nodes, END)
    return graph.build()


def last_words(talk: Chat) -> str:
    return talk.last.text


def study(*after, score=lambda row, output: row["grade"]):
    """A writer and a critic. Gives the writer's model."""
    writing = ScriptedModel(lambda turns: f"draft {len(turns)} of {turns[0].text}")
    writer, critic = Agent("writer", writing), Agent("critic", ScriptedModel(lambda _: "Shorter."))

    def aside(talk: Chat) -> Chat:
        return talk.say("critic", "A secret.", to="editor")

    async def again(talk: Chat) -> Chat:
        return await writer(talk)

    rows = [{"input": "tides", "grade": 0.9}, {"input": "moon", "grade": 0.2}]
    evaluate_sync(path(writer, critic, aside, again, *after), rows, score=score, out="study")
    return writing


@pytest.mark.parametrize("after", [(), (last_words,)], ids=["chat", "chat in an earlier step"])
def test_good_runs_are_exported_as_the_agent_saw_them(command, after):
    writing = study(*after)
    ran = command("export", "study", "--agent", "writer", "--min-score", 0.8, "--out", "w.jsonl")
    [row] = lines("w.jsonl")
    assert row["messages"] == chat("tides", "draft 1 of tides", "Shorter.", "draft 3 of tides")
    said = [turn["content"] for turn in row["messages"][:-1]]
    assert said in [[turn.text for turn in request.turns] for request in writing.requests]
    assert ran.out == "1 example from 2 runs: w.jsonl\nLeft out: 1 run that scored too low.\n"


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ([], "with --agent: critic, writer"),
        (["--agent", "poet"], "the agents are critic, writer"),
        (["--agent", "writer", "--min-score", 2], "with --score: style, right"),
        (["--agent", "writer", "--score", "style"], "of 2 completed runs, 2 scored too low"),
        (["--agent", "writer", "--score", "stile"], "--score can be right, style"),
    ],
)
def test_an_empty_set_is_an_error_that_says_why(command, flags, problem):
    study(score=lambda row, output: {"style": row["grade"], "right": True})
    ran = command("export", "study", *flags, "--out", "w.jsonl")
    assert (ran.code, problem in ran.err, Path("w.jsonl").exists()) == (2, True, False), ran.err


def test_a_file_is_replaced_only_when_asked(command):
    study()
    Path("w.jsonl").write_text("mine")
    words = ["export", "study", "--agent", "critic", "--system", "Be stern.", "--out", "w.jsonl"]
    assert (command(*words).code, Path("w.jsonl").read_text()) == (2, "mine")
    assert command(*words, "--overwrite", "--json").json["examples"] == 2
    assert lines("w.jsonl")[0]["messages"][0] == {"role": "system", "content": "Be stern."}


def test_a_flow_with_no_chat_gives_its_input_and_output(command):
    def shout(text: str) -> str:
        return text.upper()

    rows = [{"question": "tide", "gold": "TIDE"}, {"question": "moon", "gold": "Moon"}]
    evaluate_sync(path(shout), rows, score=lambda row, output: output == row["gold"], out="study")
    assert command("export", "study", "--score", "score", "--out", "w.jsonl").code == 0
    assert [row["messages"] for row in lines("w.jsonl")] == [chat("tide", "TIDE")]


def test_a_camel_set_exports_either_role(command, fake_openai):
    fake_openai.reply = Troupe()
    spec = f"openai:fake@{fake_openai.url}"
    command("camel", "generate", "code", "--grid", "1x1x2", "--model", spec, "--out", "set")
    ran = command("export", "set", "--agent", "user", "--out", "w.jsonl", "--json")
    assert ran.json["examples"] == 2
    assert lines("w.jsonl")[0]["messages"][1]["content"].startswith("Instruction: Do step 1.")


@pytest.mark.anyio
async def test_a_journal_gives_its_completed_runs_with_their_tool_calls(tmp_path):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    script = [ToolCall("c1", "add", '{"a": 1, "b": 2}'), "3", "four", ValueError("down")]
    flow, journal = path(Agent("clerk", ScriptedModel(script), tools=[add])), tmp_path / "runs.db"
    await flow.run("1 + 2?", journal=journal, run_id="good", tags={"stars": 5})
    await flow.run("2 + 2?", journal=journal, run_id="poor", tags={"stars": 1})
    with pytest.raises(Exception, match="down"):
        await flow.run("3 + 2?", journal=journal, tags={"stars": 5})
    done = await export_chats(journal, tmp_path / "w.jsonl", score="stars", min_score=4)
    [row] = lines(done.path)
    _, call, result, answer = row["messages"]
    assert (row["id"], done.runs, done.left_out) == ("good", 2, {"low_score": 1})
    assert call["tool_calls"][0]["function"] == {"name": "add", "arguments": '{"a": 1, "b": 2}'}
    assert result == {"role": "tool", "content": "3", "tool_call_id": call["tool_calls"][0]["id"]}
    assert answer == {"role": "assistant", "content": "3"}
    by_function = tmp_path / "f.jsonl"
    await export_chats(journal, by_function, score=lambda run: run.output[-1]["text"] == "four")
    assert [row["id"] for row in lines(by_function)] == ["poor"]


def exported(tmp_path, output):
    async def play():
        await path(lambda _: output).run("go", journal=tmp_path / "runs.db")
        return await export_chats(tmp_path / "runs.db", tmp_path / "w.jsonl", agent="a")

    return [row["messages"] for row in lines(anyio.run(play).path)]


def test_a_cut_reply_is_never_taught(tmp_path):
    talk = Chat("t").say("a", "whole").say("b", "more").say("a", "hal", flag="length").say("a", "x")
    assert exported(tmp_path, talk) == [chat("t", "whole")]


def test_branches_that_share_their_start_are_taught_once_each(tmp_path):
    start = Chat("t").say("a", "one").say("b", "go on")
    branches = [start, start.say("a", "left"), start.say("a", "left"), start.say("a", "right")]
    wanted = [chat("t", "one", "go on", end) for end in ("left", "right")]
    assert exported(tmp_path, {"branches": branches}) == wanted


def test_a_reply_to_a_picture_is_not_taught_without_it(tmp_path):
    talk = Chat("What is it?", images=[Image.from_bytes(b"x", "image/png")]).say("a", "A cat.")
    with pytest.raises(InputError, match="1 had images"):
        exported(tmp_path, talk)
