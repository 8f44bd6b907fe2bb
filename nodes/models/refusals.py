"""What a server's error or rate-limit headers mean."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from orchestrator.nodes.models.errors import (
    AuthError,
    ContextOverflowError,
    ModelError,
    ModelSetupError,
    QuotaError,
    RateLimitError,
    ServerError,
)
from orchestrator.nodes.models.limiter import MAX_WAIT_SECONDS, Allowance

_NO_MONEY = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|spend_limit_exceeded"
)
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size_error|maximum context length"
    r"|exceeds the (available )?context|prompt is too long|longer than the maximum model length",
    re.IGNORECASE,
)
_NEEDS_RESPONSES = re.compile(r"v1/responses")
_UNKNOWN_MODEL = re.compile(r"model_not_found|DeploymentNotFound")
_WRONG_SETTING = re.compile(
    r"unsupported_parameter|unsupported_value|unknown_parameter|--enable-auto-tool-choice|--jinja"
)
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
# A gateway sends these when it has lost sight of a request that may still be running.
_MAYBE_CHARGED = {408, 502, 504, 520, 524}


class BlockedPromptError(ModelError):
    """A content filter refused the prompt."""


class Complaint(Exception):
    """An error in the server's own words, which may quote the key and so go to no one as is."""

    def __init__(
        self, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__()
        if isinstance(body, list) and body:
            body = body[0]
        fields = body.get("error") or body if isinstance(body, dict) else body
        if not isinstance(fields, dict):
            fields = {"message": fields}
        self.message = str(fields.get("message") or fields.get("detail") or "no reason given")
        self.codes = f"{fields.get('code')} {fields.get('type')}"
        self.headers = headers or {}
        # An error inside a 200 has no status of its own, but some servers put one in `code`.
        code = fields.get("code")
        self.status = status or (code if isinstance(code, int) and code >= 400 else None)

    @classmethod
    def from_http(cls, status: int, headers: Mapping[str, str], body: bytes) -> Complaint:
        try:
            return cls(json.loads(body), status, headers)
        except (ValueError, RecursionError):
            text = re.sub(r"<[^<>]*>", " ", body[:10_000].decode(errors="replace"))
            return cls(text.strip(), status, headers)

    def to_error(self, who: str, words: str, key_fix: str) -> ModelError:
        """Our error for it. `words` is `message`, made safe to show."""
        kind, cause, fix = self._diagnose(key_fix)
        wait = retry_after(self.headers)
        advice = self.headers.get("x-should-retry")
        if kind is RateLimitError and (wait or 0) > MAX_WAIT_SECONDS:
            kind, fix = QuotaError, f"try again in {wait:,.0f} s"
        status = f"HTTP {self.status}: " if self.status else ""
        error = kind(f"{who} {cause} ({status}{words})" + (f"; {fix}" if fix else ""))
        error.status, error.wait_seconds = self.status, wait
        error.charged = self.status is None or self.status in _MAYBE_CHARGED
        if advice in ("true", "false"):
            error.transient = advice == "true"
        if (wait or 0) > MAX_WAIT_SECONDS:
            error.transient = False
        return error

    def _diagnose(self, key_fix: str) -> tuple[type[ModelError], str, str]:
        status, both = self.status, f"{self.codes} {self.message}"
        if status == 402 or _NO_MONEY.search(self.codes):
            return QuotaError, "has no quota left", "add credit or raise the spending limit"
        if status == 413 or _OVERFLOW.search(both):
            fix = "shorten the prompt, lower max_tokens or give the model a larger context"
            return ContextOverflowError, "cannot take a prompt this long", fix
        if self.message.startswith("Request too large"):
            cause = "allows fewer tokens a minute than this one request needs"
            return ContextOverflowError, cause, "shorten the prompt or lower max_tokens"
        if "content_filter" in self.codes:
            return BlockedPromptError, "blocked the prompt", ""
        if status in (400, 404) and _NEEDS_RESPONSES.search(self.message):
            fix = 'name it as openai-responses:NAME, or pass api="responses"'
            return ModelSetupError, "needs the Responses API for this call", fix
        if status == 404 or _UNKNOWN_MODEL.search(self.codes):
            return ModelSetupError, "was not found", "check the model's name and the address"
        if status in (401, 403):
            return AuthError, "refused access", key_fix
        if status == 429 or "rate_limit_exceeded" in self.codes or "slow_down" in self.codes:
            return RateLimitError, "is over its rate limit", "lower rpm or tpm"
        if _WRONG_SETTING.search(both):
            return ModelSetupError, "refused a setting", ""
        if status and status < 400:
            return ModelSetupError, "redirects elsewhere", "use the final address"
        if status in (408, 409) or (status or 0) >= 500:
            return ServerError, "failed", ""
        if status is None and "invalid" not in self.codes:
            return ServerError, "failed", ""
        return ModelError, "refused the request", ""


def _number(text: str | None) -> float | None:
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def _duration(text: str | None) -> float | None:
    """Seconds in "6m0s", "20ms" or "7.5"."""
    if parts := _DURATION.findall(text or ""):
        return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts)
    return _number(text)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait that a server asks for, in seconds."""
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    text = headers.get("retry-after", "")
    try:
        return max(0, parsedate_to_datetime(text).timestamp() - time.time())
    except ValueError:
        return _number(text)


def allowance(headers: Mapping[str, str], unit: str) -> Allowance | None:
    """What the headers say of the limit on `unit`: requests, tokens or project-tokens."""
    limit = headers.get(f"x-ratelimit-limit-{unit}")
    remaining = headers.get(f"x-ratelimit-remaining-{unit}")
    if limit is None and remaining is None:
        return None
    reset = _duration(headers.get(f"x-ratelimit-reset-{unit}"))
    return Allowance(_number(limit), _number(remaining), reset)
