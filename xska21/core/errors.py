"""What the library says when its input is at fault."""


class InputError(ValueError):
    """The data or an argument is at fault. The message is one line: the cause, then the fix."""


class InputWarning(UserWarning):
    """The result will be right, but the input makes it needlessly costly."""


class ConvergenceWarning(UserWarning):
    """A sampler stopped before its draws could be trusted. Its result says so too."""
