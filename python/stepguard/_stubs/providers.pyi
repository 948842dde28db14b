"""Types of the native module: the size of a request."""

def prompt_size(body: object, /) -> tuple[int, int, int, bool]:
    """A request's tokens of text (generously), its images, its other files, and whether it asks to cache."""
