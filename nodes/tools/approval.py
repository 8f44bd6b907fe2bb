"""A person's say before a tool runs."""

from __future__ import annotations

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from orchestrator import Context
from orchestrator.errors import InputError, problems
from orchestrator.nodes.tools.base import Arguments, Tool
from orchestrator.storable import storable

# "yes: but only half" is no consent to the arguments shown, so only a refusal takes a reason.
_IN_WORDS = r"^(yes|accept|approve|([Nn]o|[Rr]eject)(:.*)?)$"


@storable
class Approval(BaseModel):
    """Answer yes, no, "no: REASON", or {"decision": "edit", "arguments": {...}}."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        json_schema_extra={"type": ["object", "boolean", "string"], "pattern": _IN_WORDS},
    )

    decision: Literal["accept", "edit", "reject"]
    arguments: dict[str, Any] | None = None
    reason: str = ""

    @classmethod
    def accept(cls) -> Self:
        """Run the tool with the arguments shown."""
        return cls(decision="accept")

    @classmethod
    def edit(cls, /, **arguments: Any) -> Self:
        """Run the tool with these arguments changed, and the rest as shown."""
        return cls(decision="edit", arguments=arguments)

    @classmethod
    def reject(cls, reason: str = "") -> Self:
        """Do not run the tool. The model is told the reason."""
        return cls(decision="reject", reason=reason)

    @model_validator(mode="before")
    @classmethod
    def _from_words(cls, answer: Any) -> Any:
        if isinstance(answer, bool):
            return {"decision": "accept" if answer else "reject"}
        if isinstance(answer, str) and (words := re.match(_IN_WORDS, answer)):
            reason = answer.partition(":")[2].strip()
            return {"decision": "reject" if words[2] else "accept", "reason": reason}
        return answer

    @model_validator(mode="after")
    def _only_an_edit_has_arguments(self) -> Self:
        if (self.decision == "edit") != (self.arguments is not None):
            raise ValueError('"arguments" goes with the decision "edit", and only with it')
        return self


async def ask_approval(ctx: Context | None, agent: str, tool: Tool, shown: Arguments) -> Approval:
    """Ask whether `tool` may run with `shown`. An edit that the tool cannot take is refused.

    The question holds the arguments but not the call's id, so an answer still counts when the model
    is asked again and wants the same call, and never counts for a different one.
    """
    if ctx is None:
        raise InputError(f"tool {tool.name!r} needs approval, so run {agent!r} in a flow")

    def fits_the_tool(approval: Approval) -> Approval:
        if approval.arguments is not None:
            try:
                tool.validate(shown | approval.arguments)
            except ValueError as error:
                raise ValueError(f"{tool.name} cannot take that: {problems(error)}") from None
        return approval

    # As ASCII, so that no invisible or direction-changing character can disguise a value.
    prompt = (
        f"{agent} wants to call {tool.name} with {json.dumps(shown, sort_keys=True)}. Allow it?"
    )
    answer_type: Any = Annotated[Approval, AfterValidator(fits_the_tool)]
    payload = {"agent": agent, "tool": tool.name, "arguments": dict(sorted(shown.items()))}
    approval: Approval = await ctx.ask(prompt, type=answer_type, payload=payload)
    return approval
