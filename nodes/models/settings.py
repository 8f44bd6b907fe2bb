"""Settings go into a request as they are, so those that were meant for us are refused."""

from collections.abc import Collection

from orchestrator.errors import InputError

_OPTIONS = (
    *("api_key", "base_url", "headers", "timeout"),
    *("rpm", "tpm", "price", "retries", "concurrency"),
)
# Other libraries' words. Sent on, a key would reach the wrong server, and a cap would be ignored.
_OTHER_NAMES = {
    "api_key": ("key", "token", "apikey", "openai_api_key", "azure_ad_token", "access_token"),
    "base_url": (
        *("url", "host", "endpoint", "baseurl", "api_url", "api_base", "server_url"),
        *("endpoint_url", "openai_api_base", "openai_base_url", "azure_endpoint"),
    ),
    "headers": ("default_headers", "extra_headers"),
    "timeout": ("request_timeout", "timeout_seconds"),
    "retries": ("max_retries", "num_retries"),
}
_CAPS = ("max_completion_tokens", "max_output_tokens", "max_new_tokens", "max_token", "num_predict")
_FIXES = {
    **{
        name: f"pass {option}= to model(...)"
        for option in _OPTIONS
        for name in (option, *_OTHER_NAMES.get(option, ()))
    },
    **dict.fromkeys(_CAPS, "set the output cap with max_tokens="),
    **dict.fromkeys(("extra_body", "model_kwargs"), "pass each of its fields as a keyword"),
    "n": "for several replies use model.sample(prompt, n)",
}


def check_settings(names: Collection[str]) -> None:
    """Raise `InputError` for a name that no server should be sent. Values are never shown."""
    for name in names:
        if fix := _FIXES.get(name.lower()):
            raise InputError(f"{name}= is not a setting to send to a model; {fix}")
