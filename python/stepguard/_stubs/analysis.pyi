"""Types of the native module: analysis."""
