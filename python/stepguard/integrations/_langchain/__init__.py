"""Follows LangChain's callbacks, for the handler, the middleware and guarded nodes alike.

Neither a middleware nor a node is told when its graph's run begins or ends, or what its model is sent. So a
listener is attached to every LangChain run of the process. Outside a guarded one it only notes the node.
"""

import logging
import sys
from contextvars import ContextVar

from langchain_core.tracers.context import register_configure_hook

from stepguard.errors import GuardError
from stepguard.integrations._langchain.listener import Listener

# LangChain leaves this listener out of a run that already has a handler of its class, such as the user's.
_LISTENER = Listener()
register_configure_hook(ContextVar("stepguard.langchain_listener", default=_LISTENER), True, Listener)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """LangChain logs whatever a callback raises as an error of that callback, and then raises it again.

    A stop that our listener raises is not an error, and reaches the caller. A swallowed one is still logged.
    """
    error = sys.exc_info()[1]
    if not isinstance(error, GuardError) or error.__traceback__ is None:
        return True
    # The traceback begins at the frame that caught the error, which is the one that logs it.
    frame = error.__traceback__.tb_frame
    handler = frame.f_locals.get("handler") if frame.f_code.co_name == record.funcName else None
    return not (isinstance(handler, Listener) and handler.raise_error)


logging.getLogger("langchain_core.callbacks.manager").addFilter(_is_worth_logging)
