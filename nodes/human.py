"""People in a chat: one who speaks in an agent's place, and one who comes back to it later."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING, Any

from orchestrator import Context
from orchestrator.errors import InputError
from orchestrator.nodes.agent import check_speaker
from orchestrator.nodes.chat import Chat, as_chat
from orchestrator.nodes.turns import labelled

if TYPE_CHECKING:
    from pydantic import BaseModel


class Human:
    """A person who takes an agent's place. Their answer to `ctx.ask` becomes their message.

    The question's prompt is what they may see of the chat since they last spoke, then `prompt`.
    With `output`, the answer is validated as that model, and is `chat.last.data`.
    """

    def __init__(
        self,
        name: str,
        prompt: str = "",
        *,
        description: str = "",
        output: type[BaseModel] | None = None,
    ) -> None:
        check_speaker(name)
        self.name, self.prompt, self.description, self.output = name, prompt, description, output
        self.types: tuple[type[Any], ...] = () if output is None else (output,)

    async def __call__(self, message: Chat | str, ctx: Context) -> Chat:
        chat = as_chat(message)
        since = takewhile(lambda past: past.sender != self.name, reversed(chat))
        unread = [past for past in since if past.visible_to(self.name)][::-1]
        prompt = "\n\n".join([*map(labelled, unread), self.prompt or f"Your turn, {self.name}."])
        if self.output is None:
            return chat.say(self.name, await ctx.ask(prompt))
        data = await ctx.ask(prompt, type=self.output)
        return chat.say(self.name, data.model_dump_json(), data=data)

    def __repr__(self) -> str:
        return f"Human({self.name!r})"


async def recall(message: Chat | str, ctx: Context) -> Chat:
    """The conversation's chat so far, with `message` as its newest task.

    On the first turn, or outside a conversation, that is a new chat. Pass `Chat(text, images=...)`
    to send images. A chat that already continues the conversation is returned as it is.
    """
    new, chat = as_chat(message), ctx.previous
    if chat is None:
        return new
    if not isinstance(chat, Chat):
        raise InputError(
            f"recall continues a Chat, but the last turn ended with {type(chat).__name__}; "
            "send the chat itself to END"
        )
    if len(new) > len(chat) and new[: len(chat)] == list(chat):
        return new
    for added in new:
        chat = chat.add(added)
    return chat
