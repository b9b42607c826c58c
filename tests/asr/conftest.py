import pytest


@pytest.fixture
def model(recogniser):
    return recogniser / "exp/model"
