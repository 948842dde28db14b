"""Types of the native module: tracing."""
