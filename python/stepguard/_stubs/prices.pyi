"""Types of the native module: prices."""
