"""Types of the native module: governance."""
