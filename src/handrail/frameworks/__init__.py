"""The gate's actions as tools of other agent frameworks.

Each name is loaded on first use, so that a program imports only the framework that it uses.
"""

import importlib
from typing import TYPE_CHECKING, Any

from handrail.errors import HandrailError

if TYPE_CHECKING:
    from handrail.frameworks.adapter import alate_outcomes, late_outcomes
    from handrail.frameworks.anthropic import anthropic_async_tools, anthropic_tools
    from handrail.frameworks.langchain import langchain_tools
    from handrail.frameworks.openai_agents import openai_agents_tools
    from handrail.frameworks.pydantic_ai import pydantic_ai_toolset

# Each name's module, and the distribution that it requires.
_EXPORTS = {
    "alate_outcomes": ("adapter", "handrail"),
    "anthropic_async_tools": ("anthropic", "anthropic"),
    "anthropic_tools": ("anthropic", "anthropic"),
    "langchain_tools": ("langchain", "langchain"),
    "late_outcomes": ("adapter", "handrail"),
    "openai_agents_tools": ("openai_agents", "openai-agents"),
    "pydantic_ai_toolset": ("pydantic_ai", "pydantic-ai-slim"),
}

__all__ = [
    "alate_outcomes",
    "anthropic_async_tools",
    "anthropic_tools",
    "langchain_tools",
    "late_outcomes",
    "openai_agents_tools",
    "pydantic_ai_toolset",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _EXPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module, package = _EXPORTS[name]
        try:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        except ImportError as error:
            advice = f"Install or upgrade `{package}`"
            raise HandrailError(f"`{name}` can't be loaded: {error}. {advice}.") from error
