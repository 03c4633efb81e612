import pytest

from tests.support.fake_engine import use_fake_engine


@pytest.fixture(autouse=True)
def fake_engine(monkeypatch):
    use_fake_engine(monkeypatch)
