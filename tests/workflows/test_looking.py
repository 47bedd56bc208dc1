"""`nearest`, `analogy`, `generate`, `plot`, the words in `embed`'s file, and the notebook."""

import gzip
import json
import warnings
from xml.etree import ElementTree

import h5py
import matplotlib
import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure
from toy import ROOT, reviews, tagged_sentences
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

import hf_pretrain
from hf_pretrain import InputError, WordVectors
from hf_pretrain.cli.main import app
from hf_pretrain.data.writing import write_results
from hf_pretrain.workflows import fonts
from hf_pretrain.workflows.plotting import _draw_map

WORDS = ["好吃", "难吃", "$a_b$", "<b>&", "\x1b[0m", "ดี", *(f"w{n}" for n in range(20))]


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    rows = np.random.default_rng(0).normal(size=(len(WORDS), 6))
    lines = [f"{word} {' '.join(map(str, row))}\n" for word, row in zip(WORDS, rows, strict=True)]
    file = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    file.write_text(f"{len(WORDS)} 6\n" + "".join(lines), "utf-8")
    return hf_pretrain.convert(file, file.with_name("model"))


def printed(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_queries_give_gensims_answers(vectors):
    from gensim.models import KeyedVectors

    theirs = KeyedVectors.load_word2vec_format(vectors.with_name("vectors.txt"))

    def answer(*added, negative=()):
        neighbours = theirs.most_similar(list(added), list(negative), topn=3)
        return [[word, pytest.approx(cosine, abs=1e-5)] for word, cosine in neighbours]

    def ask(command, *arguments):
        return json.loads(printed(command, vectors, *arguments, "--count", 3, "--json"))

    assert ask("nearest", "好吃", "w1") == {"好吃": answer("好吃"), "w1": answer("w1")}
    assert ask("nearest", "w1", "w2", "--together") == {"w1 + w2": answer("w1", "w2")}
    assert ask("nearest", "w1", "w2", "--subtract", "w3") == {"w1 + w2 - w3": answer("w1", "w2", negative=["w3"])}
    assert ask("nearest", "--vector", "-1,0,2,0,0,.5") == {"vector": answer(np.array([-1, 0, 2, 0, 0, 0.5]))}
    assert ask("analogy", "w1", "w2", "w3") == answer("w2", "w3", negative=["w1"])
    text = printed("nearest", vectors, "w1", "--count", 99)
    assert "\\x1b[0m" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("query", [[], [1.0, 2.0], [0.0] * 6, [float("nan")] * 6, ["w1", 1.0], np.ones((6, 2))])
def test_a_query_that_is_neither_words_nor_a_vector(vectors, query):
    with pytest.raises(InputError, match="a vector of 6 finite numbers"):
        WordVectors.from_pretrained(vectors).nearest(query)


def test_a_query_that_cancels_out(vectors):
    with pytest.raises(InputError, match="add up to zero"):
        hf_pretrain.nearest(vectors, "w1", subtract="w1")


def test_a_word_is_found_among_byte_pairs(saved):
    assert WordVectors.from_pretrained(saved("gpt")).tokens("we") == ["Ġwe"]


@pytest.mark.parametrize("name", ["lm-lstm", "ulmfit", "gpt"])
def test_generate_keeps_the_prompt_and_writes_the_likeliest_tokens(name, saved):
    model = AutoModelForCausalLM.from_pretrained(saved(name))
    tokenizer = AutoTokenizer.from_pretrained(saved(name))
    logits = model(**tokenizer("The  FILM was great , we", return_tensors="pt")).logits[0, -1]
    logits[tokenizer.all_special_ids] = -np.inf
    text = printed("generate", saved(name), "The  FILM was great , we", "--temperature", 0, "--max-new-tokens", 1)
    assert text.split("The  FILM was great , we")[1].split() == tokenizer.decode(logits.argmax()).split()
    first, again, other = (hf_pretrain.generate(saved(name), "", temperature=3, seed=seed) for seed in (1, 1, 3))
    assert first == again != other and "<" not in first + other


def test_generate_names_what_it_cannot_do(saved, tiny_gpt2, caplog):
    with pytest.raises(InputError, match="not a left-to-right language model"):
        hf_pretrain.generate(saved("word2vec"), "a")
    with pytest.raises(InputError, match="maximum length is 64"):
        hf_pretrain.generate(tiny_gpt2, "the cat", max_new_tokens=64)
    hf_pretrain.generate(saved("lm-lstm"), "the zebra", max_new_tokens=1)
    assert "1 word(s) of the prompt" in caplog.text


def labels_of(svg):
    return {"".join(text.itertext()) for text in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")}


def test_a_map_has_the_words_as_text(vectors, tmp_path):
    printed("plot", vectors, "--out", tmp_path / "map.svg", "--words", "好吃", "--count", 99)
    assert labels_of(tmp_path / "map.svg") == {word.replace("\x1b", "\\x1b") for word in WORDS}


def test_no_label_covers_another(vectors, monkeypatch):
    monkeypatch.setattr("sklearn.manifold.TSNE.fit_transform", lambda _, unit: np.repeat([[0, 0], [1, 1]], 4, 0))
    figure = Figure()
    _draw_map(figure, WordVectors.from_pretrained(vectors), ["w1"], count=7, is_svg=True)
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 8


@pytest.fixture
def no_system_fonts(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)


@pytest.fixture
def no_cjk_extra(monkeypatch):
    """Hide the extra's package, and return the paths of its fonts."""
    paths = fonts._packaged_cjk_fonts()
    monkeypatch.setattr(fonts, "distributions", lambda name: [])
    return paths


def assert_draws_chinese(vectors, out):
    family = fonts.font_families("a好吃")[-1]
    font = font_manager.get_font(font_manager.findfont(family, fallback_to_default=False))
    assert set(map(ord, "好吃")) <= font.get_charmap().keys()
    # A box in place of each character would make the two pictures the same.
    first = hf_pretrain.plot(vectors, out, words="好吃", count=0).read_bytes()
    second = hf_pretrain.plot(vectors, out, words="难吃", count=0).read_bytes()
    assert first != second


def test_the_extra_draws_chinese_on_a_machine_with_no_fonts(vectors, tmp_path, no_system_fonts, caplog):
    assert_draws_chinese(vectors, tmp_path / "map.png")
    assert "No font" not in caplog.text


def test_without_the_extra_a_system_font_draws_chinese(vectors, tmp_path, no_cjk_extra, monkeypatch, caplog):
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: no_cjk_extra)
    assert_draws_chinese(vectors, tmp_path / "map.png")
    assert "No font" not in caplog.text


@pytest.mark.parametrize(
    ("name", "words", "n_warnings"),
    [
        ("map.png", ["好吃", "难吃"], 1),
        ("map.pdf", ["好吃", "w1"], 1),
        ("map.svg", ["好吃"], 0),
        ("map.png", ["w1"], 0),
    ],
)
def test_with_no_cjk_font_the_picture_is_written_with_one_warning_at_most(
    name, words, n_warnings, vectors, tmp_path, no_cjk_extra, no_system_fonts, caplog
):
    with warnings.catch_warnings(action="error", category=UserWarning):
        picture = hf_pretrain.plot(vectors, tmp_path / name, words=words, count=0)
    assert picture.stat().st_size > 0
    logged = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert len(logged) == n_warnings
    assert all('pip install "hf-pretrain[cjk]"' in message for message in logged)


def test_a_script_that_the_extra_would_not_draw_is_refused(vectors, tmp_path, no_system_fonts, no_cjk_extra):
    with pytest.raises(InputError, match=r"No font on this machine has 'ด'.*\.svg"):
        hf_pretrain.plot(vectors, tmp_path / "map.pdf", words=["ดี", "好吃"], count=0)


def test_curves_need_a_training_log(saved, vectors, tmp_path):
    assert {"Pre-training", "Loss", "Learning rate"} <= labels_of(hf_pretrain.plot(saved("glove"), tmp_path / "a.svg"))
    with pytest.raises(InputError, match="give --words"):
        hf_pretrain.plot(vectors, tmp_path / "b.svg")


def test_hdf5_holds_each_inputs_words(vectors, tmp_path):
    with h5py.File(hf_pretrain.embed(vectors, texts=["w1 好吃 \0", "", "w2 " * 9000], out=tmp_path / "a.hdf5")) as file:
        assert list(file) == ["0", "1", "2"]
        assert [list(dataset.attrs["words"]) for dataset in file.values()] == [["w1", "好吃", "␀"], [], ["w2"] * 9000]
        assert [len(dataset) for dataset in file.values()] == [3, 0, 9000]


def test_a_class_in_the_label_column_does_not_make_the_text_one_word(vectors, file, tmp_path):
    rows = file("rows.csv", "review,label\nw1.w2,1\n")
    with h5py.File(hf_pretrain.embed(vectors, rows, tmp_path / "a.hdf5", text_column="review")) as saved:
        assert list(saved["0"].attrs["words"]) == ["w1", ".", "w2"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_the_notebook_runs(tiny_bert, tiny_gpt2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    cells = json.loads((ROOT / "notebooks" / "history.ipynb").read_text("utf-8"))["cells"]
    code_cells = [cell for cell in cells if cell["cell_type"] == "code"]
    # These stand in for the first cell.
    names = {
        "REVIEWS": 120,
        "LABELS": 12,
        "SCORED": 10,
        "SIZE": "tiny",
        "STEPS": 4,
        "GPT": tiny_gpt2,
        "BERT": tiny_bert,
    }
    (tmp_path / "runs/conll2000").mkdir(parents=True)
    write_results(reviews(60), tmp_path / "runs/ag_news.jsonl")
    write_results(tagged_sentences(20), tmp_path / "chunks.conll")
    chunks = gzip.compress((tmp_path / "chunks.conll").read_bytes())
    for name in ("train", "test"):
        (tmp_path / f"runs/conll2000/{name}.txt.gz").write_bytes(chunks)
    for cell in code_cells[1:]:
        exec("".join(cell["source"]), names)
    shipped = [output for cell in code_cells for output in cell["outputs"]]
    assert len(shipped) > len(code_cells) / 2 and all(output["output_type"] != "error" for output in shipped)
    assert names["seen"]["future"] == ["the", "old"]
    assert names["seen"]["backward"] == ["zombie", "ate", "my", "dog"]
    steps = names["record"].steps
    first_rates = [rate for rate in steps[0].values() if rate]
    last_rates = [rate for rate in steps[-1].values() if rate]
    assert len(first_rates) == 1
    assert max(last_rates) / min(last_rates) == pytest.approx(2.6 ** (len(last_rates) - 1))
