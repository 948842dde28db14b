"""Types of the native module: the size of a request."""

def prompt_size(body: object, /) -> tuple[int, int, int]:
    """The tokens of a request's text, generously, and the numbers of its images and other files."""
