"""A support desk that hands over between agents, asks before it refunds, and remembers.

Each command is a process of its own; all that lasts is in support.db.

    python examples/support_bot.py "Where is order A17?"
    python examples/support_bot.py "It came broken. Please refund it."
    python examples/support_bot.py --answer yes        # or "no: REASON"

ORCHESTRATOR_MODEL chooses the model. Hand-offs need one that is good at calling tools.
"""

import argparse

import anyio

from orchestrator import Context, OrchestratorError, open_journal
from orchestrator.nodes import Agent, ToolError, Window, handoffs, model, tool

ORDERS = {"A17": {"item": "teapot", "euros": 30, "status": "delivered"}}


def find_order(order_id: str, ctx: Context) -> object:
    """Look up an order's item, price and status.

    Args:
        order_id: As on the receipt, such as A17.
    """
    if order_id not in ctx.deps:
        raise ToolError(f"there is no order {order_id}; ask the customer to check the number")
    return ctx.deps[order_id]


@tool(approve=True)
def refund(order_id: str, euros: int, idempotency_key: str) -> str:
    """Pay a customer back."""
    # A real one hands the key to the payment service, so that a crash cannot pay twice.
    print(f"[paid {euros} EUR for {order_id!r}, key {idempotency_key}]")
    return f"Refunded {euros} EUR."


llm = model(max_tokens=300)
desk = Agent(
    "desk",
    llm,
    "You answer a shop's customers briefly. Hand anything about money to billing.",
    description="Answers questions about orders and delivery.",
    tools=[find_order],
    memory=Window(40),
)
billing = Agent(
    "billing",
    llm,
    "You handle a shop's refunds. Look up the price first. Hand other matters to the desk.",
    description="Handles payments and refunds.",
    tools=[find_order, refund],
    memory=Window(40),
)
flow = handoffs([desk, billing], name="support")


async def main(customer: str, message: str, answer: str | None) -> None:
    async with open_journal("support.db") as journal:
        waiting = await journal.runs(conversation=customer, status="suspended")
        if answer is None and not waiting:
            result = await flow.run(message, conversation=customer, journal=journal, deps=ORDERS)
        elif answer is not None and waiting:
            run = await journal.read(waiting[0].run_id)
            answers = {run.questions[0].id: answer}
            result = await flow.resume(
                waiting[0].run_id, answers=answers, journal=journal, deps=ORDERS
            )
        else:
            raise SystemExit("Give --answer first." if waiting else "Nothing waits for an answer.")
    if result.stop.questions:
        print(result.stop.questions[0].prompt, "Run again with --answer yes or --answer no.")
    else:
        print(result.output.last)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="One turn of a support conversation.")
    parser.add_argument("message", nargs="?", default="Hello! Where is order A17?")
    parser.add_argument("--customer", default="ada", help="whose conversation to continue")
    parser.add_argument("--answer", help='to the open approval: yes, no or "no: REASON"')
    given = parser.parse_args()
    try:
        anyio.run(main, given.customer, given.message, given.answer)
    except OrchestratorError as error:
        raise SystemExit(str(error)) from error
