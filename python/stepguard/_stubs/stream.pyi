"""Types of the native module: StreamGuard."""
