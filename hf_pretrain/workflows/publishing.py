"""`push`: a model folder to the Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled
from huggingface_hub.utils import validate_repo_id

from .._arguments import checked
from .._progress import is_first_process
from ..errors import InputError
from ..hub.cards import TRAINING_LOG, CardFacts, with_model_id
from ..hub.loading import MODEL_FILES, ModelName, load_config, load_model, model_files
from ..models.registry import method_of


@contextmanager
def _talking_to_hub(repo_id: str) -> Iterator[None]:
    try:
        yield
    except HFValidationError:
        raise InputError(f"{repo_id!r} is not a repository id. Write it as owner/name.") from None
    except (HfHubHTTPError, OfflineModeIsEnabled) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"Could not push to {repo_id}: {cause} Check the name, and log in with `hf auth login`."
        ) from None
    except Exception as error:
        if not type(error).__module__.startswith("httpx"):
            raise
        raise InputError(f"Could not reach the Hub ({error}). Check the connection, then run `push` again.") from None


def check_push(repo_id: str | None) -> None:
    """What can be known to fail before a long run starts."""
    if repo_id is not None:
        with _talking_to_hub(repo_id):
            validate_repo_id(repo_id)
        if get_token() is None:
            raise InputError("Pushing needs a Hub token. Log in with `hf auth login`, or set HF_TOKEN.")


@checked
def push(model: ModelName, repo_id: str, *, private: bool = False) -> str:
    """Upload a model folder, with its code and a card whose example names the repository. Returns its address."""
    if not is_first_process():
        return repo_id
    folder = Path(model)
    if not folder.is_dir():
        raise InputError(f"{model}: no such folder. Give the folder that `pretrain`, `train` or `convert` wrote.")
    auto_map = getattr(load_config(folder), "auto_map", None) or {}
    check_push(repo_id)
    entry = next((name.partition(".")[0] for name in auto_map.values() if name.startswith("modeling_")), None)
    kinds = ("modeling_", "tokenization_", "pipelines_") if entry else ()
    code = _code_files(folder, [str(entry).replace("modeling_", kind) for kind in kinds])
    # Only the model goes up: never data, checkpoints or pickles that lie in the same folder.
    files, readme = [*model_files(folder, (*MODEL_FILES, TRAINING_LOG)), *code], folder / "README.md"
    if readme.exists():
        card = readme.read_text("utf-8")
    else:
        loaded = load_model(folder)[0]
        card = method_of(loaded.config).render_card(loaded, repo_id, CardFacts())
    with _talking_to_hub(repo_id):
        api = HfApi()
        repository = api.create_repo(repo_id, private=private or None, exist_ok=True)
        uploads = [CommitOperationAdd(file.name, file) for file in files]
        uploads.append(CommitOperationAdd("README.md", with_model_id(card, repository.repo_id).encode()))
        api.create_commit(repository.repo_id, uploads, commit_message="Upload model")
    return str(repository)


def pushed(folder: Path, repo_id: str | None) -> Path:
    """`folder`, uploaded first if there is a `repo_id`."""
    if repo_id:
        push(folder, repo_id)
    return folder


def _code_files(folder: Path, modules: list[str]) -> list[Path]:
    """The bundled modules and those that they import, without any other script in the folder."""
    from transformers.dynamic_module_utils import get_relative_import_files

    entries = [file for module in modules if (file := folder / f"{module}.py").exists()]
    return sorted({*entries, *(Path(name) for file in entries for name in get_relative_import_files(file))})
