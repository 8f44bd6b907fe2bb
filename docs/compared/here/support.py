import sys

from orchestrator.nodes import Agent, handoffs, model, tool


def find_order(order: str) -> str:
    """Look up an order."""
    return f"{order}: a kettle, 90 euros, delivered."


@tool(approve=lambda arguments: arguments["euros"] > 20)
def refund(order: str, euros: int) -> str:
    """Pay a customer back."""
    return f"Refunded {euros} euros for {order}."


llm = model()
desk = Agent("desk", llm, "Hand refunds to billing.", tools=[find_order])
billing = Agent("billing", llm, "Settle refunds.", tools=[refund])
flow = handoffs([desk, billing])

if __name__ == "__main__":
    customer, text = sys.argv[1:]
    result = flow.run_sync(
        text, conversation=customer, journal="support.db", ask=lambda q: input(q.prompt)
    )
    print(result.output.last.text)
