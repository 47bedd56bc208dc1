"""A Hub on loopback that stalls, limits, fails or refuses. The real clients meet it in a fresh process."""

import json
import shutil
from pathlib import Path

import pytest
from toy import python

pytestmark = pytest.mark.xdist_group("outages")
FAULTS = {"stall": "did not answer in time", 429: "429: too many requests", 503: "503: it is unavailable"}


@pytest.fixture(scope="module")
def outcomes(tiny_bert, saved, tmp_path_factory):
    work = tmp_path_factory.mktemp("outages")
    shutil.copytree(saved("word2vec"), work / "vectors")
    settings = {"HF_HOME": str(work / "home"), "HF_HUB_CACHE": None, "HF_HUB_OFFLINE": None, "HF_TOKEN": "hf_test"}
    settings |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DOWNLOAD_TIMEOUT": "1", "HF_HUB_ETAG_TIMEOUT": None}
    script = Path(__file__).with_name("meet_outages.py")
    return json.loads(python(script, tiny_bert, cwd=work, **settings).splitlines()[-1])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_cached_encoder_is_used_and_any_other_gets_the_true_cause(fault, outcomes):
    assert outcomes[f"{fault} cached"] == "tester/cached"
    assert FAULTS[fault] in outcomes[f"{fault} new"] and "neither" not in outcomes[f"{fault} new"]
    assert "Could not push" in outcomes[f"{fault} push"]


def test_a_gated_model_and_a_missing_one_are_told_apart(outcomes):
    assert "is a gated model" in outcomes["gated"]
    assert "neither a model folder nor a model on the Hub" in outcomes["missing"]


def test_a_card_that_the_hub_rejects_gets_the_hubs_reason(outcomes):
    assert '"license" must be one of the known ones' in outcomes["card"]
