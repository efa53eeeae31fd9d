"""A policy in place of deepagents' own summarisation."""

from handofftax.integrations import langchain

__all__ = ["HandoffMiddleware"]


class HandoffMiddleware(langchain.HandoffMiddleware):
    """Applies a policy in `create_deep_agent(..., middleware=[HandoffMiddleware(policy)])`.

    The general-purpose subagent inherits it. Give it to subagents of your own yourself.
    """

    @property
    def name(self) -> str:
        # deepagents replaces a built-in middleware with the one that has its name.
        return "SummarizationMiddleware"
