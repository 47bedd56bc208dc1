"""For test_hub_outages.py. The Hub's client reads its address once, so the hub starts before that is imported."""

import json
import os
import sys
from pathlib import Path

from local_hub import local_hub

with local_hub() as hub:
    os.environ["HF_ENDPOINT"] = hub.url
    from toy import reviews

    import hf_pretrain
    from hf_pretrain.hub import reaching
    from hf_pretrain.workflows import publishing

    def outcome(function, *arguments):
        reaching._checked.clear()
        try:
            return function(*arguments)
        except hf_pretrain.InputError as error:
            return str(error)

    def fine_tune(name):
        out = hf_pretrain.train(name, reviews(9), "model", set={"max_steps": 1}, overwrite=True)
        return json.loads((out / "training_log.json").read_text())["card"]["base_model"]

    for name in ("cached", "new"):
        hub.repos[f"tester/{name}"] = {file.name: file.read_bytes() for file in Path(sys.argv[1]).iterdir()}
    fine_tune("tester/cached")
    outcomes = {"missing": outcome(fine_tune, "tester/missing")}
    card = Path("vectors", "README.md")
    card.write_text(card.read_text().replace("---\n", "---\nlicense: mine\n", 1))
    outcomes["card"] = outcome(hf_pretrain.push, "vectors", "tester/vectors")
    hub.fault = "gated"
    outcomes["gated"] = outcome(fine_tune, "tester/new")

    reaching._PATIENCE_WITH_COPY = reaching._PATIENCE_WITHOUT = publishing._COMMIT_SECONDS = 1
    for hub.fault in ("stall", 429, 503):
        outcomes |= {f"{hub.fault} {name}": outcome(fine_tune, f"tester/{name}") for name in ("cached", "new")}
        outcomes[f"{hub.fault} push"] = outcome(hf_pretrain.push, "vectors", "tester/vectors")
print(json.dumps(outcomes))
