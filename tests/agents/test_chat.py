import pickle
import subprocess
import sys
from dataclasses import FrozenInstanceError

import pytest
from pydantic import BaseModel

from orchestrator import InputError
from orchestrator.nodes import Chat, Message, Prompts, Recap, ToolRound, ToolUse


def test_saying_leaves_the_original_and_shares_its_past():
    start = Chat("task").say("a", "one")
    left, right = start.say("b", "left"), start.say("b", "right", data={"n": 1})
    assert [message.text for message in left] == ["task", "one", "left"]
    assert (len(start), left.task, right.last.data) == (2, "task", {"n": 1})
    assert left.previous is right.previous is start
    assert right.by("b") == [right.last]
    with pytest.raises(FrozenInstanceError):
        left.last.text = "changed"


def test_a_view_holds_only_what_its_reader_may_see():
    chat = Chat("task").say("ann", "for bob", to="bob").say("bob", "note", to=[])
    chat = chat.say("ann", "for two", to={"cy", "bob"}).say("cy", "hello")
    seen = {name: [m.text for m in chat.view(name)][1:] for name in ("ann", "bob", "cy", "b")}
    assert seen == {
        "ann": ["for bob", "for two", "hello"],
        "bob": ["for bob", "note", "for two", "hello"],
        "cy": ["for two", "hello"],
        "b": ["hello"],
    }


def test_a_view_hides_the_working_of_others():
    rounds = (ToolRound((ToolUse("1", "vault", "{}", "secret"),)),)
    chat = Chat("task").add(Message("ann", "done", rounds=rounds, recap=Recap("secret", 1)))
    assert chat.view("bob").last == Message("ann", "done")
    assert chat.view("ann") == chat


def test_notebook_html_keeps_all_text_as_text():
    tag = "<script>x</script>"
    rounds = (ToolRound((ToolUse("1", tag, tag, tag),)),)
    html = Chat(tag).add(Message(tag, tag, to=(tag,), rounds=rounds))._repr_html_()
    assert "<script" not in html
    assert html.count("&lt;script&gt;") == 7


def test_a_long_chat_pickles_and_can_be_a_field():
    class State(BaseModel):
        chat: Chat

    chat = Chat("task")
    for number in range(5000):
        chat = chat.say("a", str(number))
    assert pickle.loads(pickle.dumps(chat)) == chat
    assert State.model_validate_json(State(chat=chat).model_dump_json()).chat == chat


@pytest.mark.parametrize("make", [lambda: Chat(["a"]), lambda: Chat("a").say("b", None)])
def test_only_text_can_be_said(make):
    with pytest.raises(InputError, match="text"):
        make()


def test_chats_and_plain_agents_do_not_import_pydantic():
    code = (
        "import sys; from orchestrator.nodes import Agent, Chat; print('pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_prompt_values_stay_text_and_the_first_folder_wins(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "ask.jinja").write_bytes("\ufeffSolve {{ name }}\r\n".encode())
    (tmp_path / "ask.jinja").write_text("unused")
    (tmp_path / "other.jinja").write_text("fallback")
    prompts = Prompts(tmp_path / "mine", tmp_path)
    assert prompts.render("ask", name=r"{{ 7*7 }} \frac{a}{b} <&>") == (
        r"Solve {{ 7*7 }} \frac{a}{b} <&>"
    )
    assert prompts.render("other") == "fallback"


@pytest.mark.parametrize(
    ("template", "name", "cause"),
    [
        (b"{{ topic }}", "p", "'topic' is undefined"),
        (b"\n{% if %}", "p", r"p\.jinja, line 2"),
        (b"caf\xe9", "p", "UTF-8"),
        (b"", "missing", r"no prompt missing\.jinja"),
    ],
)
def test_a_bad_prompt_names_its_fault(tmp_path, template, name, cause):
    (tmp_path / "p.jinja").write_bytes(template)
    with pytest.raises(InputError, match=cause):
        Prompts(tmp_path).render(name)
