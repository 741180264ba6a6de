"""Tells what kind of fault a host's answer reports. Vendors differ in their words, and some send faults in a 200."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from guanaco_assets.submission.reply import error_in, failure_in, json_in

BAD_REQUEST_STATUSES = (400, 422)
_TRANSIENT_STATUSES = (408, 409, 425, 429)
_FILTER_MARKS = (
    r'"content_filter(ed)?"|invalid_prompt|content_policy_violation',  # OpenAI, Azure, Moonshot
    r"ResponsibleAIPolicyViolation",  # Azure
    r"PROHIBITED_CONTENT|block_?Reason",  # Gemini
    r"Content Exists Risk",  # DeepSeek
    r"flagged_input|requires moderation|(input|prompt|content) was flagged",  # OpenRouter
    r"guardrail_intervened",  # Bedrock
    r"data_?inspection_?failed",  # Alibaba
    r'"code": "?1301\b',  # Z.ai
    r"violates usage guidelines",  # xAI
)
_FILTER = re.compile("|".join(_FILTER_MARKS), re.I)
# Anthropic, Bedrock and gateways say it in a sentence. So does a host whose filter is down, or may not be used.
_FILTER_IN_WORDS = re.compile(
    r"content[ _]?(filter|policy|management policy|moderation)|blocked by.{0,30}guardrail", re.I
)
_NOT_ITS_VERDICT = re.compile(r"filter_error|unavailable|timed out|not authori[sz]ed|permission|access.?denied", re.I)
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|billing_hard_limit|exceeded_current_quota|credit balance is too low")
_WRONG_KEY = re.compile(r"api.key.(not valid|invalid|expired)|incorrect api key", re.I)  # A 400, at Gemini and xAI.
_TOO_LONG = re.compile(r"context[ _](length|size|window)|max_input_tokens|too long", re.I)
# What an error in a 200 stands for if its code is a word. The first that fits counts.
_STATUS_OF_WORDS = {
    429: "rate_limit|resource_exhausted",
    401: "api_key|authentication",
    403: "permission",
    404: "not_found",
    400: "invalid_request|invalid_argument|context_length|bad_?request",
}


@dataclass(frozen=True)
class HostFault:
    status: int  # For an error in a 200, the status that its code stands for.
    error: str  # As JSON. It is empty for any other body, such as a proxy's page.
    body: str

    @property
    def is_filter(self) -> bool:
        in_words = _FILTER_IN_WORDS.search(self.error) and not _NOT_ITS_VERDICT.search(self.error)
        return bool(in_words or _FILTER.search(self.error))

    @property
    def is_out_of_credit(self) -> bool:
        return self.status == 402 or bool(_OUT_OF_CREDIT.search(self.error))

    @property
    def is_transient(self) -> bool:
        return self.status >= 500 or self.status in _TRANSIENT_STATUSES

    @property
    def is_too_long(self) -> bool:
        return self.status == 413 or (self.status in BAD_REQUEST_STATUSES and bool(_TOO_LONG.search(self.body)))

    @property
    def is_the_requests(self) -> bool:
        """Whether the request is at fault, and not the host or the account."""
        is_page = self.body.lstrip()[:1] in ("", "<")
        is_invalid = self.status in BAD_REQUEST_STATUSES and not (is_page or _WRONG_KEY.search(self.error))
        return not self.is_out_of_credit and (self.is_filter or self.is_too_long or is_invalid)

    def gist(self, fields: Iterable[str]) -> str:
        """What is wrong with a request that has these fields, in none of the host's own words."""
        if self.is_filter:
            return "Its content filter blocked this chat. Reword it."
        if self.is_too_long:
            return "The chat is too long for the model. Shorten it, or ask for fewer tokens."
        said = str(error_in(self.body.encode()) or self.error) + " ".join(re.findall(r'"param":( "[^"]*")', self.error))
        named = [name for name in fields if name != "model" and re.search(rf"\b{re.escape(name)}\b", said)]
        return f"It finds the request invalid. Check {' and '.join(named) or 'its fields'}."


def fault_in(status: int, body: bytes) -> HostFault | None:
    """None if neither the status nor the body reports one."""
    answer = json_in(body)
    error = failure_in(answer)
    match answer:
        case {"promptFeedback": {"blockReason": _} as feedback} | {"prompt_feedback": {"block_reason": _} as feedback}:
            error = feedback
        case dict() if error is None and status >= 400:
            # Not a list under `detail`, which repeats the request.
            error = {name: value for name, value in answer.items() if isinstance(value, str | int)}
    if error is None and status < 400:
        return None
    written = "" if error is None else json.dumps(error, ensure_ascii=False)
    return HostFault(status if status >= 400 else _status_of(error), written, body.decode(errors="replace"))


def _status_of(error: Any) -> int:
    """An error that gives no cause is taken for a gateway's, and so may pass."""
    names = ("code", "status", "status_code", "type") if isinstance(error, dict) else ()
    codes = [str(error.get(name)) for name in names]
    numbers = (int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code))
    words = (status for status, word in _STATUS_OF_WORDS.items() if re.search(word, " ".join(codes), re.I))
    return next(numbers, None) or next(words, 502)
