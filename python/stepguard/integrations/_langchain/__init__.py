"""Follows LangChain's callbacks, for the handler, the middleware and guarded nodes alike.

Neither a middleware nor a node is told when its graph's run begins or ends, or what its model is sent. So a
listener is attached to every LangChain run of the process. Outside a guarded one it only notes the node.
"""

from contextvars import ContextVar

from langchain_core.tracers.context import register_configure_hook

from stepguard.integrations._langchain.listener import Listener

# LangChain leaves this listener out of a run that already has a handler of its class, such as the user's.
_LISTENER = Listener()
register_configure_hook(ContextVar("stepguard.langchain_listener", default=_LISTENER), True, Listener)
