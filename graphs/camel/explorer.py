"""What the report of a generated dataset shows: roles, end reasons and failure modes."""

from __future__ import annotations

from collections import Counter
from typing import Any

from orchestrator.graphs.camel.records import Conversation, SolvedProblem
from orchestrator.graphs.camel.rules import FAILURE_MODES, Flaw, Termination
from orchestrator.graphs.study import (
    Bars,
    Entry,
    Figure,
    Item,
    ItemView,
    Matrix,
    Mean,
    Report,
    Results,
    Table,
    share,
)

MAX_MATRIX_SIDE = 50


def conversations_report(results: Results) -> Report:
    endings, lengths = Counter[Termination](), Counter[int]()
    flagged_messages, flagged_talks = Counter[Flaw](), Counter[Flaw]()
    played, finished = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    length, total = Mean(), results.counts.done
    for item in results.done():
        talk = Conversation.model_validate(item.output)
        endings[talk.termination_reason] += 1
        lengths[len(talk.messages)] += 1
        length.add(len(talk.messages))
        flags = talk.flags
        flagged_messages.update(flags)
        flagged_talks.update(flags.keys())
        played[talk.assistant, talk.user] += 1
        finished[talk.assistant, talk.user] += talk.termination_reason is Termination.DONE

    def counts(flags: list[Flaw]) -> dict[str, dict[str, int]]:
        return {
            f: {"conversations": flagged_talks[f], "messages": flagged_messages[f]} for f in flags
        }

    def table(title: str, flags: list[Flaw]) -> Table:
        rows: list[list[Any]] = [
            [_words(f), flagged_messages[f], flagged_talks[f], share(flagged_talks[f], total)]
            for f in flags
        ]
        columns = ["Flag", "Messages", "Conversations", "Share"]
        return Table(title, columns, rows, format="percent")

    modes, others = list(FAILURE_MODES), [flag for flag in Flaw if flag not in FAILURE_MODES]
    by_ending = {ending.label: share(n, total) for ending, n in endings.most_common()}
    by_length = {str(size): lengths[size] for size in sorted(lengths)}
    return Report(
        values={
            "termination_reasons": {ending.value: n for ending, n in endings.most_common()},
            "failure_modes": counts(modes),
            "other_flags": counts(others),
            "messages": length.estimate(),
        },
        headline=[
            Figure("User said done", share(endings[Termination.DONE], total), "percent"),
            Figure("Role flip", share(endings[Termination.ROLE_FLIP], total), "percent"),
            Figure("Messages a conversation", length.estimate()),
        ],
        sections=[
            Bars("How conversations ended", {"share": by_ending}, format="percent"),
            table("Failure modes", modes),
            table("Other flags", others),
            Bars("Conversations by number of messages", {"count": by_length}, terminal=False),
            _roles(played, finished),
        ],
        notes=["Nothing checks the work: done is only what the AI user declared."],
        facets=["assistant", "user", "ending", *map(_words, FAILURE_MODES)],
        view=_conversation_view,
    )


def _roles(played: Counter[tuple[str, str]], finished: Counter[tuple[str, str]]) -> Matrix:
    assistants, users = (list(dict.fromkeys(pair[side] for pair in played)) for side in (0, 1))
    title = "Share in which the user said done, by roles"
    if max(len(assistants), len(users)) > MAX_MATRIX_SIDE:
        title += f" (the first {MAX_MATRIX_SIDE} of each)"
    assistants, users = assistants[:MAX_MATRIX_SIDE], users[:MAX_MATRIX_SIDE]
    cells = [[share(finished[a, u], played[a, u]) for u in users] for a in assistants]
    return Matrix(
        title,
        assistants,
        users,
        cells,
        row_label="assistant",
        column_label="user",
        format="percent",
        terminal=False,
    )


def _conversation_view(item: Item) -> ItemView:
    talk = Conversation.model_validate(item.output)
    flags = talk.flags
    cells: dict[str, Any] = {
        "assistant": talk.assistant,
        "user": talk.user,
        "task": talk.original_task,
        "ending": talk.termination_reason.label,
        "messages": len(talk.messages),
        "tokens": talk.tokens,
    }
    return ItemView(cells | {_words(mode): mode in flags for mode in FAILURE_MODES}, entries(talk))


def entries(talk: Conversation, group: str | None = None) -> list[Entry]:
    """A conversation as a report's transcript, with each message's flags."""
    plan = [Entry("plan", talk.plan, group=group)] if talk.plan else []
    said = [
        Entry(
            f"{message.role_type} ({message.role_name})",
            message.content,
            group=group,
            note=", ".join(map(_words, message.flags)) or None,
        )
        for message in talk.messages
    ]
    return [Entry("task", talk.specified_task, group=group), *plan, *said]


def problems_report(results: Results) -> Report:
    subjects, topics = Counter[str](), Counter[tuple[str, str]]()
    words, cut = Mean(), 0
    for item in results.done():
        solved, subject = SolvedProblem.model_validate(item.output), item.id.partition("_")[0]
        subjects[subject] += 1
        topics[subject, solved.topic] += 1
        words.add(len(solved.message_2.split()))
        cut += solved.cut
    rows = [(subject, topic, count) for (subject, topic), count in topics.items()]
    return Report(
        values={"subjects": dict(subjects), "cut_solutions": cut},
        headline=[
            Figure("Words a solution", words.estimate()),
            Figure("Cut by the token cap", share(cut, results.counts.done), "percent"),
        ],
        sections=[
            Table("Problems by topic", ["Subject", "Topic", "Problems"], rows, terminal=False)
        ],
        notes=["Nothing checks that the solutions are right."],
        facets=["subject", "topic", "cut"],
        view=_problem_view,
    )


def _problem_view(item: Item) -> ItemView:
    solved = SolvedProblem.model_validate(item.output)
    cells: dict[str, Any] = {
        "subject": item.id.partition("_")[0],
        "topic": solved.topic,
        "subtopic": solved.sub_topic,
        "problem": solved.message_1,
        "cut": solved.cut,
    }
    return ItemView(
        cells, [Entry("problem", solved.message_1), Entry("solution", solved.message_2)]
    )


def _words(flag: Flaw) -> str:
    return flag.replace("_", " ")
