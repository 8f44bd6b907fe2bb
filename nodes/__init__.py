"""Building blocks for graphs: chats, agents, models, tools and ready patterns.

Each name is imported on first use, so a program pays only for those that it needs.
"""

from typing import TYPE_CHECKING

from orchestrator.lazy import lazy_exports

if TYPE_CHECKING:
    from orchestrator.nodes.agent import Agent as Agent
    from orchestrator.nodes.agent import ToolLoopError as ToolLoopError
    from orchestrator.nodes.answers import extract_answer as extract_answer
    from orchestrator.nodes.answers import same_answer as same_answer
    from orchestrator.nodes.chat import TASK as TASK
    from orchestrator.nodes.chat import Chat as Chat
    from orchestrator.nodes.chat import Message as Message
    from orchestrator.nodes.chat import Recap as Recap
    from orchestrator.nodes.chat import ToolRound as ToolRound
    from orchestrator.nodes.chat import ToolUse as ToolUse
    from orchestrator.nodes.human import Human as Human
    from orchestrator.nodes.human import recall as recall
    from orchestrator.nodes.memory import Memory as Memory
    from orchestrator.nodes.memory import Remembered as Remembered
    from orchestrator.nodes.memory import Summary as Summary
    from orchestrator.nodes.memory import Window as Window
    from orchestrator.nodes.models import Image as Image
    from orchestrator.nodes.models import Model as Model
    from orchestrator.nodes.models import Reply as Reply
    from orchestrator.nodes.models import ToolCall as ToolCall
    from orchestrator.nodes.models import ToolSpec as ToolSpec
    from orchestrator.nodes.models import Turn as Turn
    from orchestrator.nodes.models import model as model
    from orchestrator.nodes.patterns import debate as debate
    from orchestrator.nodes.patterns import group_chat as group_chat
    from orchestrator.nodes.patterns import handoffs as handoffs
    from orchestrator.nodes.patterns import map_reduce as map_reduce
    from orchestrator.nodes.patterns import moderated_chat as moderated_chat
    from orchestrator.nodes.prompts import Prompts as Prompts
    from orchestrator.nodes.replies import FlaggedReplyError as FlaggedReplyError
    from orchestrator.nodes.replies import InvalidOutputError as InvalidOutputError
    from orchestrator.nodes.replies import answer as answer
    from orchestrator.nodes.replies import flag_of as flag_of
    from orchestrator.nodes.replies import structured as structured
    from orchestrator.nodes.scorers import JudgeScorer as JudgeScorer
    from orchestrator.nodes.scorers import Scorer as Scorer
    from orchestrator.nodes.scorers import SolutionScore as SolutionScore
    from orchestrator.nodes.scorers import scorer as scorer
    from orchestrator.nodes.scorers import split_steps as split_steps
    from orchestrator.nodes.tools.approval import Approval as Approval
    from orchestrator.nodes.tools.base import Tool as Tool
    from orchestrator.nodes.tools.base import ToolError as ToolError
    from orchestrator.nodes.tools.base import ToolResult as ToolResult
    from orchestrator.nodes.tools.functions import tool as tool
    from orchestrator.nodes.tools.mcp import McpServer as McpServer
    from orchestrator.nodes.tools.mcp_link import McpError as McpError
    from orchestrator.nodes.turns import to_turns as to_turns
else:
    _EXPORTS = {
        "agent": ["Agent", "ToolLoopError"],
        "answers": ["extract_answer", "same_answer"],
        "chat": ["TASK", "Chat", "Message", "Recap", "ToolRound", "ToolUse"],
        "human": ["Human", "recall"],
        "memory": ["Memory", "Remembered", "Summary", "Window"],
        "models": ["Image", "Model", "Reply", "ToolCall", "ToolSpec", "Turn", "model"],
        "patterns": ["debate", "group_chat", "handoffs", "map_reduce", "moderated_chat"],
        "prompts": ["Prompts"],
        "replies": ["FlaggedReplyError", "InvalidOutputError", "answer", "flag_of", "structured"],
        "scorers": ["JudgeScorer", "Scorer", "SolutionScore", "scorer", "split_steps"],
        "tools.approval": ["Approval"],
        "tools.base": ["Tool", "ToolError", "ToolResult"],
        "tools.functions": ["tool"],
        "tools.mcp": ["McpServer"],
        "tools.mcp_link": ["McpError"],
        "turns": ["to_turns"],
    }
    __getattr__, __dir__, __all__ = lazy_exports(__name__, _EXPORTS)
