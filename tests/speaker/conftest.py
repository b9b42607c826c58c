import pytest


@pytest.fixture
def model(trained):
    return trained / "exp/model"
