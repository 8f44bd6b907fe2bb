import csv
import json
from pathlib import Path

import pytest

from tests.camel.cast import DONE, Troupe, part_of
from tests.support.fake_openai import error

TASKS = "Task,Assistant,User\n" + "".join(f"Make dish {n},Chef,Host\n" for n in range(6))


def load(path):
    return json.loads(Path(path).read_text())


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def asked(server, part):
    return [body for body in server.requests if part_of(body["messages"][0]["content"]) == part]


@pytest.fixture
def generate(command):
    return lambda *args: command("camel", "generate", *args, "--out", "set", "--json")


@pytest.fixture
def compare(command):
    Path("tasks.csv").write_text(TASKS)
    return lambda *args: command("camel", "compare", *args, "--out", "cmp", "--json")


def test_ai_society_from_generated_roles_resumes_for_free(generate, server):
    ran = generate("ai-society", "--grid", "2x3x2")
    assert (ran.code, ran.json["items"], ran.json["failed"]) == (0, 12, 0)
    assert ran.json["termination_reasons"] == {DONE: 12}
    assert len(server.requests) == 2 + 6 + 12 * 6
    assert {body["temperature"] for body in asked(server, "specifier")} == {1.4}
    assert len(list(Path("set/ai_society_chat").iterdir())) == 12
    assert len(load("set/ai_society_instructions.json")) == 24
    chat, paper = lines("set/chat.jsonl")[-1], lines("set/conversations.jsonl")[-1]
    assert chat["id"] == paper["id"] == "002_003_002"
    assert chat["messages"][0] == {"role": "user", "content": "Do step 1."}
    assert paper["conversations"][1] == {"from": "gpt", "value": "Here is part 1 of the work."}
    assert generate("ai-society", "--grid", "2x3x2").json["items"] == 12
    assert len(server.requests) == 80
    assert generate("ai-society", "--grid", "2x3x2", "--plan").code == 2


def test_ids_take_their_numbers_from_the_files(generate):
    Path("a.txt").write_text("8. Chef\n")
    Path("u.txt").write_text("6. Chef\n")
    assert generate("ai-society", "--assistant-roles", "a.txt", "--user-roles", "u.txt").code == 0
    record = load("set/ai_society_chat/008_006_010.json")
    assert (record["id"], record["role_1"]) == ("008_006_010", "Chef_RoleType.ASSISTANT")
    assert [record[f"message_{n}"]["role_type"] for n in (1, 2)] == ["USER", "ASSISTANT"]


@pytest.mark.parametrize(
    ("dataset", "sizes"),
    [
        ("ai-society", [50, 50, 10]),
        ("code", [20, 50, 50]),
        ("math", [25, 25, 80]),
        ("science", [25, 25, 32]),
    ],
)
def test_the_grid_is_the_papers_and_a_limit_lists_only_what_it_needs(
    generate, server, dataset, sizes
):
    assert generate(dataset, "--limit", 2).json["items"] == 2
    wanted = [int(body["messages"][0]["content"].split()[2]) for body in asked(server, "lister")]
    assert sorted(wanted) == sorted(sizes)


def test_a_higher_limit_adds_to_the_same_set(generate, server):
    generate("code", "--grid", "2x2x2", "--limit", 1)
    first = load("set/code_chat/001_001_001.json")
    assert "includes Item" in asked(server, "assistant")[0]["messages"][0]["content"]
    assert generate("code", "--grid", "2x2x2").json["items"] == 8
    assert load("set/code_chat/001_001_001.json") == first
    assert len(server.requests) == 2 + 4 + 8 * 6


def test_science_has_three_subjects_in_the_published_format(generate):
    assert generate("science", "--grid", "2x1x2").json["subjects"] == dict.fromkeys(
        ["physics", "chemistry", "biology"], 4
    )
    record = load("set/physics/002_001_002.json")
    assert list(record) == ["role_1", "topic;", "sub_topic", "message_1", "message_2"]
    assert record["role_1"] == "Physicist_RoleType.ASSISTANT"
    assert record["message_2"] == f"Working for {record['message_1']}."
    assert len(lines("set/chat.jsonl")) == 12


def test_math_takes_topics_from_a_file(generate):
    Path("topics.txt").write_text("Algebra\nGeometry\nLogic\n")
    assert generate("math", "--topics", "topics.txt", "--grid", "2x1x1").json["items"] == 2
    assert load("set/math/002_001_001.json")["topic;"] == "Geometry"


def test_failures_are_counted_leave_no_record_and_are_finished_by_a_resume(generate, server):
    troupe, pairs = Troupe(), []

    def lister(texts):
        if "tasks" in texts[0] and not pairs:
            pairs.append(texts[0])
        return "No." if texts[0] in pairs else troupe.lister(texts)

    server.reply = Troupe(lister=lister, assistant=lambda texts: error(400, "no"))
    ran = generate("ai-society", "--grid", "1x2x2")
    assert (ran.code, ran.json["failed"], ran.json["training_examples"]) == (1, 3, 0)
    assert not Path("set/ai_society_chat").exists()
    server.reply = troupe
    ran = generate("ai-society", "--grid", "1x2x2")
    assert (ran.code, ran.json["done"]) == (0, 4)
    assert len(asked(server, "specifier")) == 4


def test_a_short_list_is_reported(generate, server):
    server.reply = Troupe(lister=lambda texts: "1. Same")
    summary = generate("math", "--grid", "1x1x3").json
    assert (summary["items"], summary["short_lists"]) == (1, 1)


def test_failure_modes_are_counted_shown_and_can_be_kept_from_training(generate, server):
    server.reply = Troupe(assistant=lambda texts: "Solution: I will do it. Next request.")
    summary = generate("ai-society", "--grid", "1x1x2").json
    assert summary["failure_modes"]["flake_reply"] == {"conversations": 2, "messages": 4}
    row = lines("set/report.jsonl")[0]
    assert row["cells"]["flake reply"] and row["transcript"][2]["note"] == "flake reply"
    assert set(load("set/report.json")["facets"]) <= set(row["cells"])
    assert generate("ai-society", "--grid", "1x1x2", "--drop", "flake_reply").code == 0
    assert (lines("set/chat.jsonl"), len(load("set/ai_society_instructions.json"))) == ([], 4)


def test_compare_plays_tasks_then_judges_both_orders(compare, server):
    summary = compare("tasks.csv").json
    assert summary["rates"] == {"camel": 1, "draw": 0, "single_shot": 0}
    assert summary["intervals"]["camel"]["low"] == pytest.approx(0.6097, abs=1e-4)
    assert [summary["answers"][side]["calls"]["value"] for side in ("camel", "single_shot")] == [
        7,
        1,
    ]
    assert len(asked(server, "judge")) == 12
    assert all(b["messages"][1]["content"].startswith("Specified") for b in asked(server, "single"))
    assert not any("CAMEL" in body["messages"][0]["content"] for body in asked(server, "judge"))


@pytest.mark.parametrize(("source", "calls"), [("set", 7), ("set/ai_society_chat", None)])
def test_compare_samples_a_generated_set_without_playing_again(
    generate, compare, server, source, calls
):
    generate("ai-society", "--grid", "2x2x3")
    before = len(server.requests)
    assert compare(source, "--limit", 2).json["answers"]["camel"]["calls"]["value"] == calls
    assert compare(source, "--limit", 5).json["counts"]["camel"] == 5
    assert len(server.requests) - before == 5 * 4
    ids = [item["id"] for item in lines("cmp/results.jsonl")]
    assert ids != sorted(ids)


def test_a_biased_judge_gives_draws_and_unreadable_pairs_are_left_out(compare, server):
    server.reply = Troupe(
        single=lambda texts: texts[1], judge=lambda texts: "?" if "dish 0" in texts[0] else "8 6"
    )
    summary = compare("tasks.csv").json
    assert summary["counts"] == {"camel": 0, "draw": 5, "single_shot": 0, "invalid": 1}
    assert summary["rates"]["draw"] == summary["order_disagreement"]["value"] == 1


def test_a_person_votes_blind_and_agreement_is_reported(compare, server):
    compare("tasks.csv")
    calls = len(server.requests)
    assert compare("tasks.csv", "--human").json["waiting"] == 6
    sheet = Path("cmp/questions.csv")
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines(keepends=True)))
    assert not any(word in json.dumps(rows).lower() for word in ("camel", "single"))
    assert "thorough" not in Path("cmp/report.jsonl").read_text()
    for number, row in enumerate(rows):
        camel_first = row["question"].find("thorough") < row["question"].find("quick")
        row["answer"] = ["Tie", "2" if camel_first else "1", *["1" if camel_first else "2"] * 4][
            number
        ]
    with sheet.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    summary = compare("tasks.csv", "--human").json
    assert summary["human"]["counts"] == {"camel": 4, "draw": 1, "single_shot": 1}
    assert summary["agreement"]["share"]["value"] == pytest.approx(4 / 6)
    assert len(server.requests) == calls


def test_a_set_that_another_model_played_is_called_uneven(generate, compare, server):
    generate("code", "--grid", "1x1x1", "--model", f"openai:strong@{server.url}")
    compare("set")
    assert "openai:strong" in load("cmp/report.json")["notes"][-1]


def test_the_judge_is_charged_at_its_own_price(compare, server):
    judge = ("--judge", f"openai:dear@{server.url}", "--judge-price", "1,1")
    usage = compare("tasks.csv", "--limit", 1, "--price", "0,0", *judge).json["usage"]
    assert usage["cost"] == pytest.approx(usage["by_model"]["dear"]["tokens"] / 1e6)


def test_a_spent_budget_leaves_a_set_that_a_larger_one_finishes(generate, server):
    stopped = generate("ai-society", "--grid", "1x2x2", "--max-calls", 12)
    assert stopped.code == 1 and stopped.json["stopped"] and len(server.requests) <= 12
    assert generate("ai-society", "--grid", "1x2x2").json["done"] == 4


@pytest.mark.parametrize(
    "study",
    [
        ("generate", "ai-society", "--grid", "1x1x1"),
        ("generate", "math", "--grid", "1x1x1"),
        ("compare", "--limit", 1),
    ],
)
def test_a_study_is_not_resumed_with_edited_prompts(command, study):
    Path("own").mkdir()
    Path("own/note.jinja").write_text("Be brief.")
    args = ("camel", *study, "--prompts", "own", "--out", "set")
    assert command(*args).code == command(*args).code == 0
    Path("own/note.jinja").write_text("Be thorough.")
    refused = command(*args)
    assert refused.code == 2 and "prompts" in refused.err
