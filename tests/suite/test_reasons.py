"""A saved reason is useful, and holds nothing private."""

import errno

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossgemm import Unsupported
from crossgemm.suite import reasons
from crossgemm.suite.reasons import describe_error, failure_from


def caught(error):
    try:
        raise error
    except Exception as raised:
        return raised


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: an illegal memory access was encountered",
        "CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when",
        "out of resource: shared memory, Required: 262144, Hardware limit: 232448.",
        "mat2 shape (100x36) must be divisible by 16",
        "size_n = 100 is not divisible by tile_n_size = 64",
        "Expected torch.float8_e4m3fn but got torch.bfloat16",
    ],
)
def test_a_librarys_usual_message_is_kept(message):
    assert describe_error(RuntimeError(message)) == f"RuntimeError: {message}"


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.from_regex(r"zq[a-zé]{2,8}|u[0-9]{5}", fullmatch=True),
    st.sampled_from(
        [
            "cannot open /scratch/{}/kernel.so",
            "no file '/data/my files/{} work/x.py'",
            "/tmp/torchinductor_{}",
            "torchinductor_{} is full",
            r"C:\Users\{}",
            "user {} is denied",
            "{}@node:~",
            "failed\n# {}",
        ]
    ),
    st.sampled_from([RuntimeError, KeyError, OSError, ImportError, SystemExit, Unsupported]),
)
def test_no_error_can_name_a_user(name, template, kind):
    try:
        raise kind(template.format(name))
    except BaseException as error:
        reason = failure_from(error).reason
    assert name not in reason
    assert "/" not in reason


def test_an_address_or_a_typed_path_is_withheld():
    assert describe_error(ValueError("no host 10.1.2.3")) == "ValueError: no host …"
    assert failure_from(caught(Unsupported("needs /opt/Jane Doe/x"))).reason == "needs …"


def test_a_plugins_own_sentence_is_its_reason():
    tile = 48
    refusal = caught(Unsupported(f"my swizzle wants powers of two, not {tile}"))
    assert failure_from(refusal) == ("unsupported", "my swizzle wants powers of two, not 48")


def test_the_terminal_gets_the_whole_error_once(capsys, monkeypatch):
    monkeypatch.setattr(reasons, "_shown", set())
    error = caught(PermissionError(errno.EACCES, "Permission denied", "/home/me/.triton/t"))
    assert failure_from(error) == failure_from(error)
    assert failure_from(error) == ("failed", "PermissionError: Permission denied")
    shown = capsys.readouterr().err
    assert (shown.count("/home/me/.triton/t"), shown.count(f'"{__file__}", line')) == (1, 1)
