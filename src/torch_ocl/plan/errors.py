"""The two ways in which a planner says no."""


class Declined(Exception):
    """The call is fine, but this planner cannot serve it. It goes to the next key, and the user sees the reason."""


class Invalid(Exception):
    """The arguments are wrong. The call reruns on the CPU, which raises PyTorch's own error."""


def require(condition: object, cause: str) -> None:
    if not condition:
        raise Invalid(cause)
