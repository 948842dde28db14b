"""Types of the native module: replay."""
