import pytest

from crossgemm.suite.shapes.files.read import read_shapes


@pytest.fixture
def write(tmp_path):
    def write(content, name="shapes.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content: read_shapes(write(content))


@pytest.fixture
def in_process(monkeypatch):
    """Configs are built here, which saves each test the seconds that a new process takes."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def build(document):
        from crossgemm.suite.shapes.models.meta_device import describe

        return describe(document)

    monkeypatch.setattr("crossgemm.suite.shapes.models.hf_config._build", build)
