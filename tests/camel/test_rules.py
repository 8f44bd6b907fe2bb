import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.graphs.camel import Flaw, RoleType, protocol, rules
from orchestrator.graphs.camel.protocol import Instruction
from tests.camel.cast import ANSWER, DONE, ORDER


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Instruction: Sort these.\nInput: 3, 1, 2", Instruction("Sort these.", "3, 1, 2")),
        ("**Instruction:** Name a river.\nInput: None", Instruction("Name a river.")),
        ("**Instruction**: Go.\r\n**Input**: none.\r\n", Instruction("Go.")),
        ("  ### INSTRUCTION: Go\non.", Instruction("Go\non.")),
        ("- instruction: Go.\n- input: None of these", Instruction("Go.", "None of these")),
        ("1. Instruction: *Go* on.", Instruction("*Go* on.")),
        ("Good.\nInstruction: Go.\nInput: a\nInput: b", Instruction("Go.", "a\nInput: b", "Good.")),
        ("Instruction: Fix\n```\nInput: x\n```", Instruction("Fix\n```\nInput: x\n```")),
        ("Instruction: Run.\nInput: ```sh\nls\n```", Instruction("Run.", "```sh\nls\n```")),
        ("```\nx\n```\nInstruction: Go.", Instruction("Go.", "", "```\nx\n```")),
        ("Follow this Instruction: go", None),
        ("> Instruction: a quotation", None),
        ("Instructions: plural", None),
        ("~~~\nInstruction: MOV\n~~~", None),
        ("````\n```\nInstruction: MOV\n```\n````", None),
        ("```asm\nInstruction: cut off before the fence closed", None),
        ("", None),
    ],
)
def test_reads_an_instruction_line_outside_code(message, expected):
    assert protocol.read_instruction(message) == expected


@pytest.mark.parametrize(
    ("message", "done"),
    [
        (DONE, True),
        ("CAMEL_TASK_DONE", True),
        (f"Thanks, that is all. {DONE}", True),
        (f"Instruction: None\r\n**{DONE}**\r\nInput: None", True),
        (f"Instruction: Add tests, then I will send {DONE}.\nInput: None", False),
        (f"```\n{DONE}\n```", False),
        ("The task is done.", False),
    ],
)
def test_a_mention_of_the_token_is_not_done(message, done):
    assert protocol.signals_done(message) is done


def test_tokens_are_stripped_only_at_their_positions():
    code = 'Say:\n```py\nprint("Solution: Next request.")\n```'
    assert protocol.solution(f"**Solution:** {code} Next request.\n") == code
    assert protocol.solution("Send the next request. Then wait.").endswith("Then wait.")
    assert protocol.solution("Solution: Cache it for the next request.").endswith("next request.")


@pytest.mark.parametrize(
    ("reply", "modes"),
    [
        (ANSWER, []),
        ("Instruction: Send me your budget.\nInput: None", [Flaw.ROLE_FLIP]),
        (f"{ANSWER}\nInstruction: Send me your budget.", [Flaw.ROLE_FLIP]),
        (ORDER, [Flaw.REPEATED_INSTRUCTION]),
        ("Solution: list three FRUITS! Next request.", [Flaw.REPEATED_INSTRUCTION]),
        ("Instruction: List three fruits.\nApple, pear and plum.", []),
        ("Solution: I will draft the plan soon. Next request.", [Flaw.FLAKE_REPLY]),
        ("I\u2019ll get to it.", [Flaw.FLAKE_REPLY]),
        ("Solution: I will draft the plan soon.\n```\nplan()\n```\nNext request.", []),
        ("Solution: I will use these:\n1. Apple\n2. Pear\nNext request.", []),
        ("Solution: I will " + "word " * 58 + "Next request.", [Flaw.FLAKE_REPLY]),
        ("Solution: I will " + "word " * 59 + "Next request.", []),
        ("Solution: I willingly chose apples. Next request.", []),
    ],
)
def test_failure_modes_of_an_answer(reply, modes):
    found = rules.flags(RoleType.ASSISTANT, reply, [ORDER])
    assert [flag for flag in found if flag in rules.FAILURE_MODES] == modes


def test_after_a_miss_any_instruction_from_the_assistant_is_a_flip():
    assert Flaw.ROLE_FLIP in rules.flags(RoleType.ASSISTANT, ORDER, ["List three fruits."])


@pytest.mark.parametrize(
    "third", ["Thanksgiving is near.", "Thanks! " + "more " * 30, "Thanks\n```\nx\n```"]
)
def test_thanks_must_be_four_short_messages_in_a_row(third):
    assert Flaw.ENDLESS_THANKS not in rules.flags(RoleType.ASSISTANT, "Bye", ["Bye", "Bye", third])


PIECES = [
    "Instruction:",
    "Input:",
    " None",
    "Solution:",
    "Next request.",
    "```",
    "\n",
    "**",
    "a",
    DONE,
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
def test_text_in_a_fence_is_never_a_token(text):
    fenced = f"{'`' * (len(text) + 3)}\n{text}\n{'`' * (len(text) + 3)}"
    assert protocol.read_instruction(fenced) is None
    assert not protocol.signals_done(fenced)
    assert protocol.body(fenced) == fenced


@pytest.mark.parametrize(
    "piece", ["`", "``` ", "*", " ", "\n", "- ", "next request ", "Input: None\n"]
)
def test_a_huge_message_does_not_hang(piece):
    assert Flaw.ROLE_FLIP not in rules.flags(RoleType.ASSISTANT, f"x{piece * 50_000}x", [ORDER])
