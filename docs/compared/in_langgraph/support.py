import sys
from typing import Any

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command


class State(AgentState):
    active: str


def find_order(order: str) -> str:
    """Look up an order."""
    return f"{order}: a kettle, 90 euros, delivered."


def refund(order: str, euros: int) -> str:
    """Pay a customer back."""
    return f"Refunded {euros} euros for {order}."


def transfer(to: str) -> Any:
    @tool(f"transfer_to_{to}", description=f"Hand the conversation to {to}.")
    def hand_over(runtime: ToolRuntime) -> Command[str]:
        done = ToolMessage(f"Transferred to {to}.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], done], "active": to}
        return Command(goto=to, graph=Command.PARENT, update=update)

    return hand_over


large = {
    "allowed_decisions": ["approve", "reject"],
    "when": lambda r: r.tool_call["args"]["euros"] > 20,
}
llm = "openai:fake"
desk = create_agent(
    llm, [find_order, transfer("billing")], system_prompt="Hand refunds to billing."
)
billing = create_agent(
    llm,
    [refund, transfer("desk")],
    system_prompt="Settle refunds.",
    middleware=[HumanInTheLoopMiddleware({"refund": large})],
)
g = StateGraph(State).add_node("desk", desk).add_node("billing", billing)
g.add_conditional_edges(START, lambda state: state.get("active", "desk"))

if __name__ == "__main__":
    customer, text = sys.argv[1:]
    config = {"configurable": {"thread_id": customer}}
    with SqliteSaver.from_conn_string("support.db") as saver:
        bot = g.compile(checkpointer=saver)
        state = bot.invoke({"messages": [text]}, config)
        while waiting := state.get("__interrupt__"):
            answers = [input(a["description"]) for a in waiting[0].value["action_requests"]]
            decisions = [{"type": "approve" if a == "yes" else "reject"} for a in answers]
            state = bot.invoke(Command(resume={"decisions": decisions}), config)
    print(state["messages"][-1].text)
