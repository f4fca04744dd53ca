"""oneDNN's verbose lines (ONEDNN_VERBOSE=1), and benchdnn's matmul problems."""

import math
import re
from functools import lru_cache

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.blas import REMEMBERED_CALLS
from crossgemm.suite.shapes.files.dtypes import describe_types
from crossgemm.suite.shapes.shape import Shape

_SIZES = r"[0-9]{1,18}(?:x[0-9]{1,18})+"
_PROBLEM = re.compile(rf"(?<![^\s,])({_SIZES}):({_SIZES})(?![0-9x])")
_INNER_PRODUCT = re.compile(r",mb([0-9]{1,18})((?:i[cdhw][0-9]{1,18})+)oc([0-9]{1,18})\b")
_EXECUTED = re.compile(r",exec(?::\w+)?,\w+,(matmul|inner_product),[^,]*,(\w+),(.*),")
# As in "wei:f16::blocked:ba::f0": the tensor, its type, and its dimensions from outermost in.
_TENSOR = re.compile(r"\b(src|wei|dst)[:_](\w+):\w*:\w+:(\w*)")
_JOINT = re.compile(":[0-9]+x[0-9]")
_OPTION = re.compile(r"--(matmul|reset|dt|stag|wtag|attr-scales)(?:=(\S*))?")


def read_verbose(line: str) -> list[Shape]:
    """The product that a line in lower case executed."""
    call = _EXECUTED.search(line) if "_verbose," in line else None
    if not call or call[2].startswith("backward"):
        return []
    return [_executed(call[1], call[3])]


@lru_cache(REMEMBERED_CALLS)
def _executed(primitive: str, text: str) -> Shape:
    tensors = {name: (kind, tag) for name, kind, tag in reversed(_TENSOR.findall(text))}
    problem = (_PROBLEM if primitive == "matmul" else _INNER_PRODUCT).search(text)
    if not problem or len(tensors) < 3:
        raise InputError("the oneDNN line lacks its tensors or sizes; was it cut short?")
    types = ":".join(tensors[name][0] for name in ("src", "wei", "dst"))
    scales = "".join(re.findall(r"attr-scales:([^ ,]*)", text))
    if primitive == "matmul":
        return _shape(problem[1], problem[2], types, tensors["src"][1], tensors["wei"][1], scales)
    k = math.prod(map(int, re.findall("[0-9]+", problem[2])))
    weights = "ab" if tensors["wei"][1] == "ba" else "ba"  # they are [N,K] here
    return _shape(f"{problem[1]}x{k}", f"{k}x{problem[3]}", types, "", weights, scales)


class Benchdnn:
    """In a batch file, an option holds for the problems after it."""

    def __init__(self) -> None:
        self._options: dict[str, str] = {}

    def read_line(self, line: str) -> list[Shape]:
        is_read = ("--" in line and _OPTION.search(line)) or _JOINT.search(line)
        if not is_read or "_verbose," in line or line.lstrip().startswith("#"):
            return []
        shapes = []
        for word in line.replace(",--", " --").split():
            if option := _OPTION.fullmatch(word):
                self._options = {} if option[1] in ("matmul", "reset") else self._options
                self._options[option[1]] = option[2] or ""
            elif problem := _PROBLEM.match(word):
                types, a_tags, b_tags, scales = (
                    self._options.get(name, "") for name in ("dt", "stag", "wtag", "attr-scales")
                )
                shapes += [
                    _shape(problem[1], problem[2], kinds, a_tag, b_tag, scales)
                    for kinds in types.split(",")
                    for a_tag in a_tags.split(",")
                    for b_tag in b_tags.split(",")
                ]
        return shapes


@lru_cache(REMEMBERED_CALLS)
def _shape(source: str, weights: str, types: str, a_tag: str, b_tag: str, scales: str) -> Shape:
    (*a_batch, m, k), (*b_batch, b_k, n) = (map(int, one.split("x")) for one in (source, weights))
    if k != b_k or len(a_batch) != len(b_batch):
        raise InputError(f"the sizes disagree: {source} times {weights}")
    batch = math.prod(map(max, a_batch, b_batch))
    if math.prod(b_batch) == 1:  # one weight for all: a linear layer
        m, batch = m * batch, 1
    # In a plain tag the last letter is the contiguous dimension. oneDNN may pack the others.
    rows, columns = chr(ord("a") + len(a_batch)), chr(ord("b") + len(a_batch))
    is_plain = b_tag.isalpha() and b_tag != "any"
    layout = "m" if a_tag.isalpha() and a_tag.endswith(rows) else "k"
    layout += "n" if is_plain and b_tag.endswith((columns, "x")) else "k"
    a, b, out = (types.split(":") * 3)[:3]
    workload, dtype = describe_types(a, b, out, _scaling(scales))
    return Shape(m, n, k, batch, layout, workload=workload, dtype=dtype)


def _scaling(scales: str) -> str:
    """From such as "src:0+wei:3:f32:128x128": each tensor's mask, type and group."""
    if "e8m0" in scales or ":mx" in scales:
        return "mx"
    if group := re.search(r"wei:[^+]*:([0-9]+x[0-9]+)", scales):
        return {"128x128": "block", "16x1": "nv"}.get(group[1], group[1])
    return "row" if re.search(r"(src0?|wei):([1-9]|per_)", scales) else "tensor"
