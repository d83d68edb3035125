"""Whether a LangChain agent will call the model again before one of its limits ends the run.

LangChain shows a middleware neither the recursion limit nor the other middleware, so both are read
from the loop that runs the graph. If a release hides that loop, no limit is foreseen.
"""

from typing import Any

from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ModelRequest,
    ModelResponse,
    ToolCallLimitMiddleware,
)
from langchain_core.runnables import ensure_config
from langgraph.errors import GraphRecursionError

# Their hooks only compute an update of the state, so they can be tried on a copy of it.
_CALL_LIMITS = (ModelCallLimitMiddleware, ToolCallLimitMiddleware)
# How often each hook of a middleware runs between a model's tool call and the end of the graph.
_HOOK_STEPS = {"after_model": 2, "before_model": 1, "after_agent": 1}
# The tools, the model and the end of the graph take a step each.
_OTHER_STEPS = 3


class CallLimitError(Exception):
    """A middleware that limits calls would end the run with a notice in place of an answer."""


def check_graph_limits(request: ModelRequest[Any], response: ModelResponse[Any]) -> None:
    """Raise if the graph could not run this response's tool calls and then answer."""
    try:
        loop = ensure_config()["configurable"]["__pregel_call"].keywords["schedule_task"].__self__
        steps_left = loop.stop - loop.step
        nodes = {name: getattr(node.bound, "func", None) for name, node in loop.nodes.items()}
    except (AttributeError, KeyError):
        return
    hook_steps = sum(_HOOK_STEPS.get(name.rpartition(".")[2], 0) for name in nodes)
    if steps_left < hook_steps + _OTHER_STEPS:
        raise GraphRecursionError("The revision would exceed the recursion_limit")
    state = {**request.state, "messages": response.result}
    for name, function in nodes.items():
        limit: Any = getattr(function, "__self__", None)
        if type(limit) in _CALL_LIMITS and name.endswith(".after_model"):
            counted = state | (limit.after_model(state, request.runtime) or {})
            counted |= limit.before_model(counted, request.runtime) or {}
            if counted.get("jump_to") == "end":
                raise CallLimitError(f"The revision would exceed the limit of {limit.name}")
