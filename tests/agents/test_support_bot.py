"""The example, with each turn in a real process of its own."""

from pathlib import Path

from tests.support.fake_openai import FakeOpenAI, Say, prompt_text
from tests.support.processes import python

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_bot.py"


def test_it_hands_over_waits_for_approval_and_remembers(tmp_path):
    def bot(*arguments):
        spec = f"openai:fake@{server.url}"
        done = python(EXAMPLE, *arguments, cwd=tmp_path, ORCHESTRATOR_MODEL=spec)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    with FakeOpenAI() as server:
        server.script(
            Say(tool_calls=[("transfer_to_billing", "{}")]),
            Say(tool_calls=[("find_order", '{"order_id": "A17"}')]),
            Say(tool_calls=[("refund", '{"order_id": "A17", "euros": 30}')]),
            "It is on its way back.",
            "You are welcome.",
        )
        asked = bot("My teapot A17 came broken.")
        assert 'billing wants to call refund with {"euros": 30, "order_id": "A17"}' in asked
        assert "[paid" not in asked

        answered = bot("--answer", "yes")
        assert answered.count("[paid 30 EUR") == 1
        assert answered.endswith("billing: It is on its way back.\n")

        assert bot("Thanks!") == "billing: You are welcome.\n"
        assert len(server.requests) == 5
        remembered = prompt_text(server.requests[-1])
        assert all(said in remembered for said in ["came broken", "Refunded 30", "Thanks!"])
