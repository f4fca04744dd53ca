"""What the installed Triton's interpreter cannot run."""

from crossgemm.backends.triton_features import interprets_dot_scaled


def uninterpretable(backend):
    """Each such workload, with the reason that its row must give."""
    if backend.interpreted and not interprets_dot_scaled():
        return {"mxfp8": "Triton's interpreter runs tl.dot_scaled from version 3.9 on"}
    return {}
