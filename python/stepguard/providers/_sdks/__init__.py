"""Where each SDK is intercepted. No SDK is imported until it is patched."""
