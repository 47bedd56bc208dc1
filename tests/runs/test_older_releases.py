"""Opening a run gives its rules. tests/compatibility/test_released_runs.py resumes real runs of a release."""

import json
import re

import pytest
from toy import ROOT, reviews

import hf_pretrain
from hf_pretrain.runs.folder import RunFolder, rules_for
from hf_pretrain.runs.older_releases import Rules

FIRST_RELEASE = ROOT / "tests" / "fixtures" / "unfinished_runs" / "train"


def test_a_new_run_and_one_that_starts_afresh_have_the_usual_rules(tmp_path):
    with RunFolder(tmp_path, {}, [], False, False) as folder:
        folder.stage("work")
    assert rules_for(tmp_path, resume=True) == Rules()
    assert rules_for(tmp_path / "missing", resume=True) == Rules()
    assert rules_for(FIRST_RELEASE, resume=False) == Rules()


def test_a_run_of_the_second_release_keeps_only_its_splits_its_heads_and_its_vectors_epochs(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints" / "run.json").write_text(json.dumps({"fingerprints": {}}))
    assert rules_for(tmp_path, resume=True) == Rules(
        skipped_layers=frozenset({"large_linear_start"}),
        repeats_small_text=False,
        matches_case_of_vectors=False,
        reuses_negatives=False,
        keeps_copies_together=False,
        keeps_saved_labels=False,
    )


@pytest.mark.parametrize(
    ("resume", "given", "expected"),
    [
        (False, {}, {"classifier_norm": "cosine"}),
        (True, {}, {"self_training_share": "0.1", "self_training_rounds": "None"}),
        (True, {"self_training_share": 0.5}, {"self_training_share": "0.5", "self_training_rounds": "None"}),
    ],
)
def test_a_run_of_the_first_release_shows_as_explicit_settings(resume, given, expected, capsys):
    options = {"unlabeled": ["a"], "self_train": True, "set": given, "resume": resume, "dry_run": True}
    hf_pretrain.train("word2vec", reviews(9), FIRST_RELEASE, **options)
    assert dict(re.findall(r"(self_training_\w+|classifier_norm) +(\S+)", capsys.readouterr().out)) == expected
