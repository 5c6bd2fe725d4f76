import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.report.example_study import make_study

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data beside the checkout. CI must have it; elsewhere tests skip."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        if os.environ.get("DETREM_REQUIRE_REAL_DATA"):
            pytest.fail(f"{folder} is missing")
        pytest.skip("the real data are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    return make_study(tmp_path_factory.mktemp("study"))
