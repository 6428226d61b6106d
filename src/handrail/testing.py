"""Test doubles for programs that use Handrail."""

from handrail.agent.models.scripted import ScriptedModel

__all__ = ["ScriptedModel"]
