import json
import tarfile

import pytest

from orchestrator import InputError
from orchestrator.errors import RunError
from orchestrator.graphs.camel import (
    Conversation,
    Flaw,
    Listing,
    SolvedProblem,
    list_maker,
    read_conversations,
    read_names,
)
from orchestrator.graphs.camel.agents import flatten
from orchestrator.graphs.camel.lists import parse_list
from orchestrator.graphs.study import read_rows
from orchestrator.nodes import Reply
from orchestrator.nodes.testing import ScriptedModel
from tests.camel.cast import ANSWER, DONE, ORDER


def record(*texts, **changes):
    messages = {
        f"message_{n}": {
            "role_type": "USER" if n % 2 else "ASSISTANT",
            "role_name": "Chef",
            "content": text,
        }
        for n, text in enumerate(texts, 1)
    }
    return {
        "role_1": "Chef_RoleType.ASSISTANT",
        "role_2": "Chef_RoleType.USER",
        "id": "008_006_010",
        "original_task": "Cook",
        "specified_task": "Cook soup",
        **messages,
        "termination_reason": DONE,
        "num_messages": len(texts),
        **changes,
    }


def test_a_published_record_is_written_back_as_it_was():
    flipped = record(ORDER, ANSWER, termination_reason="assistant_instruct_threshold")
    for published in (record(ORDER, ANSWER, DONE), flipped):
        assert Conversation.from_chat_record(published).chat_record() == published


def test_keys_may_come_in_any_order_and_case_with_extras():
    texts = [f"text {n}" for n in range(1, 12)]
    shuffled = {key.upper(): value for key, value in sorted(record(*texts, extra=1).items())}
    talk = Conversation.from_chat_record(shuffled)
    assert [message.content for message in talk.messages] == texts
    assert "User (Chef):\ntext 1\n\nAssistant (Chef):\ntext 2" in flatten(talk.role_play())


def test_instruction_and_training_records_lose_tokens_only_at_their_positions():
    code = "```\nprint('Solution: Next request.')\n```"
    request = "Good.\nInstruction: Print it.\nInput: a string"
    texts = request, f"Solution: {code}\nNext request.", "More?", "No.", ORDER, ANSWER, DONE
    talk = Conversation.from_chat_record(record(*texts))
    first, second = talk.instruction_records()
    assert first == {
        "id": "008_006_010",
        "role_1": "Chef_RoleType.ASSISTANT",
        "role_2": "Chef_RoleType.USER",
        "original_task": "Cook",
        "specified_task": "Cook soup",
        "role_1_response": "Good.",
        "role_1_message_id": 1,
        "instruction": "Print it.",
        "input": "a string",
        "output": code,
        "termination_reason": DONE,
    }
    assert (second["role_1_message_id"], second["input"]) == (5, "")
    assert [turn["content"] for turn in talk.chat_turns()] == [
        *("Print it.\na string", code, "More?", "No."),
        *("List three fruits.", "Apple, pear and plum."),
    ]


@pytest.mark.parametrize("key", ["topic", "topic;"])
def test_either_spelling_of_topic_loads(key, tmp_path):
    fields = {"role_1": "P", "sub_topic": "Lenses", "message_1": "Why?", "message_2": "So."}
    (tmp_path / "1.json").write_text(json.dumps({key: "Optics", **fields}))
    [solved] = read_rows(tmp_path / "1.json", SolvedProblem)
    assert solved.topic == "Optics"
    assert solved.published_record() == {"topic;": "Optics", **fields}


def test_records_load_from_a_folder_and_from_an_archive(tmp_path):
    folder, archive = tmp_path / "chat", tmp_path / "chat.tar.gz"
    folder.mkdir()
    (folder / "a.json").write_text(json.dumps(record(ORDER, "I will do it.", DONE)), "utf-8-sig")
    (folder / "._a.json").write_bytes(b"\0\5")
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, "chat")
    [talk] = read_conversations(folder)
    assert talk.flags[Flaw.FLAKE_REPLY] == 1 and talk.tokens is None
    assert list(read_conversations(archive)) == [talk]
    archive.write_bytes(archive.read_bytes()[:60])
    with pytest.raises(InputError, match="damaged"):
        list(read_conversations(archive))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "Expecting"),
        ("[]", "not a JSON object"),
        ("[" * 100_000, "recursion"),
        (json.dumps(record(ORDER, specified_task=None)), "specified_task"),
        (json.dumps(record(message_1={"role_type": "ASSISTANT", "content": ""})), "the user's"),
    ],
    ids=range(5),
)
def test_a_bad_record_is_named_with_its_fault(content, cause, tmp_path):
    (tmp_path / "bad.json").write_text(content)
    with pytest.raises(InputError, match=rf"bad\.json.*{cause}"):
        list(read_conversations(tmp_path))


@pytest.mark.parametrize(
    ("name", "text", "numbers"),
    [
        ("a.txt", "8. Chef\n2. 3D artist\n", [8, 2]),
        ("a.txt", "\ufeffMy roles\r\n\r\n1) Chef \r\n\r\n2. 3D artist", [1, 2]),
        ("a.txt", "Chef\n\n3D artist", [1, 2]),
        ("a.md", "- Chef\n- 3D artist", [1, 2]),
        ("a.csv", "Number;Role\n8;Chef\n2;3D artist\n", [8, 2]),
        ("a.json", '[{"name": "Chef"}, {"name": "3D artist"}]', [1, 2]),
    ],
)
def test_lists_load_as_people_save_them(name, text, numbers, tmp_path):
    (tmp_path / name).write_text(text, "utf-8", newline="")
    assert read_names(tmp_path / name) == dict(zip(numbers, ["Chef", "3D artist"], strict=True))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n", "empty"),
        (b"1. Chef\n1. Actor", "line 2: number 1 is already"),
        (b"1. Chef\nActor", "line 2: other lines are numbered"),
        (b"Chef\n2. Actor", "line 1: other lines are numbered"),
        ("Повар".encode("cp1251"), "UTF-8"),
    ],
)
def test_an_unclear_list_is_refused(content, cause, tmp_path):
    (tmp_path / "roles.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_names(tmp_path / "roles.txt")


def test_the_authors_lists_load_as_they_are(shared_data):
    lists = {file.stem: read_names(file) for file in (shared_data / "camel").glob("*.txt")}
    sizes = {"assistant_roles": 50, "user_roles": 50, "languages": 20, "domains": 50}
    assert {name: len(names) for name, names in lists.items()} == sizes
    assert lists["assistant_roles"][8] == lists["user_roles"][6] == "Chef"


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("**1.** Bake\n**2. Boil**\n\nI hope this helps!", ["Bake", "Boil"]),
        ("- Bake\n- Boil", ["Bake", "Boil"]),
        (
            "1. Solve:\n\n$$x=1$$\n2. Find\n    1. a\n    2. b",
            ["Solve:\n\n$$x=1$$", "Find\n1. a\n2. b"],
        ),
        ("1. Add\n2.5 to it", ["Add\n2.5 to it"]),
        ("No list here.", []),
    ],
)
def test_list_items(text, items):
    assert parse_list(text) == items


def listed(model, kind="society_tasks", count=3):
    return list_maker(model).run_sync(Listing(kind, count, ("Chef", "Host"))).output.items


def test_a_short_list_is_topped_up_without_duplicates():
    model = ScriptedModel(["Sure:\n1. Bake\n\n2. Plan 1.5 menus\n3. bake", "1. Boil\n2. Fry"])
    assert listed(model) == ("Bake", "Plan 1.5 menus", "Boil")
    assert "exactly 1 " in model.requests[1].text and "- Bake" in model.requests[1].text


def test_an_item_that_the_token_cap_cut_is_left_out():
    model = ScriptedModel([Reply("1. Bake\n2. Plan a", finish="length"), "1. Boil"])
    assert listed(model, count=2) == ("Bake", "Boil")


def test_a_name_loses_its_gloss():
    model = ScriptedModel(["1. **Chef**: cooks\n2. C++ - fast\n3. Co-pilot."])
    assert listed(model, "assistant_roles") == ("Chef", "C++", "Co-pilot")


def test_a_model_that_adds_nothing_is_not_asked_for_ever():
    model = ScriptedModel("1. Bake")
    assert (listed(model), len(model.requests)) == (("Bake",), 4)
    with pytest.raises(RunError, match="no list of society tasks in 3 tries"):
        listed(ScriptedModel("Sorry."))


def test_a_table_that_numbers_only_some_rows_is_refused(tmp_path):
    (tmp_path / "roles.csv").write_text("number,role\n,Chef\n2,Actor\n")
    with pytest.raises(InputError, match="row 2, field 'number'"):
        read_names(tmp_path / "roles.csv")
