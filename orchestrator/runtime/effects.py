"""What a node must not do twice: effects, and questions to a person."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from orchestrator.errors import AnswerError, InputError
from orchestrator.plain import to_plain
from orchestrator.runtime.activation import Activation
from orchestrator.runtime.claims import claim, claims_of, strand_of, within
from orchestrator.runtime.question import Question
from orchestrator.runtime.signals import Suspended

if TYPE_CHECKING:
    from pydantic import TypeAdapter

CALLBACK_TRIES = 3


class NobodyToAskError(InputError):
    """A node asks a person in a run that has neither a callback nor a journal."""

    fatal = True


async def perform(
    activation: Activation,
    name: str,
    fn: Callable[[str], Awaitable[Any]],
    request: Any,
    result_type: Any,
    accept: Callable[[Any], object] | None,
) -> Any:
    run = activation.scope.run
    run.raise_if_halted()
    recorder = run.recorder
    strand = None if recorder is None else strand_of(activation, name)
    if request is None:
        identity = strand.id if strand is not None and strand.begun else ""
    elif recorder is not None:
        identity = recorder.fingerprint(activation, request() if callable(request) else request)
    else:
        # Without a journal requests are not compared, so none is taken for an earlier one.
        identity = f"try {activation.attempt}"
    reusable = request is None or recorder is not None
    mine, claims = claim(activation, "effect", name, identity), claims_of(activation)

    async def call() -> Any:
        with within(activation, mine.id):
            result = await fn(f"{run.nonce}-{mine.id}")
        if mine.id in claims.signalled:
            raise activation.signal()
        return result

    try:
        if mine.id in claims.results:
            result = _accepted(claims.results[mine.id], accept)
        elif recorder is not None:
            result = await recorder.effect(activation, mine.id, name, call, result_type, accept)
        else:
            result = _accepted(await call(), accept)
    except BaseException:
        if reusable:
            claims.give_back(mine)
        raise
    if reusable:
        claims.results[mine.id] = result
    if strand is not None:
        strand.begun = True
    return result


def _accepted(result: Any, accept: Callable[[Any], object] | None) -> Any:
    if accept is not None:
        accept(result)
    return result


async def ask(activation: Activation, prompt: str, answer_type: Any, payload: Any) -> Any:
    from pydantic import TypeAdapter

    run = activation.scope.run
    run.raise_if_halted()
    recorder = run.recorder
    adapter: TypeAdapter[Any] = TypeAdapter(answer_type)
    schema = adapter.json_schema()
    payload = to_plain(payload)
    shown = json.dumps([prompt, schema, payload], sort_keys=True)
    problem = None
    while True:
        question_id = claim(activation, "ask", shown).id
        question = Question(question_id, prompt, schema, payload, activation.node.name, problem)
        if recorder is None or question_id not in recorder.answers:
            break
        try:
            return _validate(question, adapter, recorder.answers[question_id])
        except AnswerError as error:  # it fits the schema, but not the type's own validators
            problem = str(error)

    if recorder is None and run.ask is None:
        raise NobodyToAskError(
            f"it asks a person ({prompt!r}), but the run has no way to: pass ask= to answer at "
            "once, or journal= to suspend the run"
        )
    if recorder is not None:
        recorder.asked(activation, question)
        await recorder.commit(activation)
    for stream in run.streams:
        stream.asked(activation, question)
    if run.ask is None:
        raise Suspended([question])
    tries = 1
    while True:
        given = await run.ask(question)
        try:
            answer = question.parse(given)
            value = _validate(question, adapter, answer)
            break
        except AnswerError as error:
            if tries == CALLBACK_TRIES:
                raise
            tries, question = tries + 1, replace(question, problem=str(error))
    if recorder is not None:
        recorder.answered(question_id, answer)
        await recorder.commit(activation)
    return value


def _validate(question: Question, adapter: TypeAdapter[Any], answer: Any) -> Any:
    from pydantic import ValidationError

    try:
        return adapter.validate_json(json.dumps(answer))
    except ValidationError as error:
        raise question.refusal("; ".join(detail["msg"] for detail in error.errors())) from error
