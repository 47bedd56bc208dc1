"""`push`: a model folder to the Hub."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from .._arguments import checked
from .._hub import outage, time_limit
from .._progress import is_first_process
from ..base.configuration_base import EncoderConfig
from ..errors import InputError, cause_of
from ..hub.cards import TRAINING_LOG, CardFacts, with_model_id
from ..hub.loading import MODEL_FILES, VOCABULARY_FILES, ModelName, load_config, load_model, model_files
from ..models.registry import method_of
from ..training.overrides import Overrides

logger = logging.getLogger(__name__)

# Left in a repository, any of these would be loaded with the new model, or taken for its.
_REPLACED = (
    *MODEL_FILES,
    TRAINING_LOG,
    "pytorch_model*",
    "adapter_config.json",
    "adapter_model.*",
    "training_args.bin",
)
_COMMIT_SECONDS = 90  # The Hub itself gives up on a commit after a minute.
_FIXES_BY_STATUS = {
    HTTPStatus.UNAUTHORIZED.value: " Log in with `hf auth login`.",
    HTTPStatus.FORBIDDEN.value: " Check the owner's name, and that the token may write.",
}
_PUSH_SETTINGS = ("hub_private_repo", "hub_token", "hub_revision")
_ENTRY_PREFIXES = ("modeling_", "tokenization_", "pipelines_")  # Of the code files that transformers imports itself.


@contextmanager
def _talking_to_hub(repo_id: str) -> Iterator[None]:
    """Limit the time of calls to the Hub, and turn their errors into messages that name a fix."""
    try:
        with time_limit(_COMMIT_SECONDS):
            yield
    except InputError:
        raise
    except HFValidationError:
        raise InputError(f"{repo_id!r} is not a repository id. Write it as owner/name.") from None
    except HfHubHTTPError as error:
        fix = _FIXES_BY_STATUS.get(error.response.status_code, "")
        raise InputError(f"Could not push to {repo_id}: {cause_of(error)}.{fix}") from error
    except OfflineModeIsEnabled as error:
        raise InputError(f"Could not push to {repo_id}: HF_HUB_OFFLINE is set. Unset it, and run `push`.") from error
    except json.JSONDecodeError as error:
        raise InputError(f"Could not push to {repo_id}: the Hub's answer was not JSON. Run `push` later.") from error
    except ValueError as error:  # This is how the client reports the Hub's verdict on a card.
        answer = " ".join(str(error).split())
        raise InputError(
            f"Could not push to {repo_id}: {answer} Fix the card's YAML header, and run `push`."
        ) from error
    except Exception as error:
        if not type(error).__module__.startswith("httpx"):
            raise
        raise InputError(
            f"Could not push to {repo_id}: {outage(error)}. Check the connection, and run `push`."
        ) from error


@dataclass(frozen=True)
class Destination:
    """A destination is the repository that a finished model goes to, or nowhere if it has no `repo_id`.

    Making one checks what can be checked before a long run.
    """

    repo_id: str | None
    private: bool | None = None
    token: str | None = field(default=None, repr=False)
    revision: str | None = None

    def __post_init__(self) -> None:
        if self.repo_id is None:
            return
        with _talking_to_hub(self.repo_id):
            validate_repo_id(self.repo_id)
            if (self.token or get_token()) is None:
                raise InputError("Pushing needs a Hub token. Log in with `hf auth login`, or set HF_TOKEN.")
            with suppress(RepositoryNotFoundError):
                self._check_privacy(self.repo_id)

    def _check_privacy(self, repo_id: str) -> None:
        if self.private and not HfApi(token=self.token).model_info(repo_id).private:
            raise InputError(
                f"{repo_id} exists and is public, so nothing was sent. Make it private in its settings on the Hub, "
                "or choose another name."
            )

    def upload(self, folder: Path) -> str | None:
        """Upload the model in `folder`, and return the repository's address."""
        if self.repo_id is None or not is_first_process():
            return self.repo_id
        files = _files_to_upload(folder)
        api = HfApi(token=self.token)
        card = _card_text(folder, self.repo_id)
        with _talking_to_hub(self.repo_id):
            repository = api.create_repo(self.repo_id, private=self.private or None, exist_ok=True)
            repo_id = repository.repo_id
            self._check_privacy(repo_id)
            if self.revision is not None and not self.revision.startswith("refs/"):
                api.create_branch(repo_id, branch=self.revision, exist_ok=True)
            stale = _previous_files(api, repo_id, self.revision) - {file.name for file in files}
            changes: list[CommitOperationAdd | CommitOperationDelete] = []
            changes.extend(CommitOperationAdd(file.name, file) for file in files)
            changes.append(CommitOperationAdd("README.md", with_model_id(card, repo_id, self.revision).encode()))
            changes.extend(CommitOperationDelete(name) for name in sorted(stale))
            api.create_commit(repo_id, changes, commit_message="Upload model", revision=self.revision)
        return str(repository)


def take_destination(repo_id: str | None, overrides: Overrides) -> tuple[Destination, Overrides]:
    """Return the destination, and the settings without those for the Hub, which no stage is to see or record."""
    hub_settings = {name: value for part in overrides for name, value in part.items() if name.startswith("hub_")}
    for name in sorted(hub_settings):
        if not repo_id:
            logger.warning(f"The setting {name} has no effect without --push-to-hub.")
        elif name not in _PUSH_SETTINGS:
            logger.warning(f"The setting {name} has no effect on --push-to-hub.")
    remaining = Overrides(
        main={name: value for name, value in overrides.main.items() if name not in hub_settings},
        pretraining={name: value for name, value in overrides.pretraining.items() if name not in hub_settings},
    )
    if not repo_id:
        return Destination(None), remaining
    destination = Destination(
        repo_id,
        private=hub_settings.get("hub_private_repo"),
        token=hub_settings.get("hub_token"),
        revision=hub_settings.get("hub_revision"),
    )
    return destination, remaining


@checked
def push(
    model: ModelName, repo_id: str, *, private: bool = False, token: str | None = None, revision: str | None = None
) -> str:
    """Upload a model with its code and its card, in place of the repository's model. Returns the address.

    Args:
        model: A model folder.
        repo_id: The repository, as `owner/name`.
        private: Create the repository as private. If it exists and is public, nothing is sent.
        token: A Hub token. The default is that of `hf auth login` or HF_TOKEN.
        revision: A branch, which is created if it does not exist.

    Examples:
        ```python
        hf_pretrain.push("classifier", "you/classifier", private=True)
        ```
    """
    if not is_first_process():
        return repo_id
    if not Path(model).is_dir():
        raise InputError(f"{model}: no such folder. Give the folder that `pretrain`, `train` or `convert` wrote.")
    load_config(model)
    return str(Destination(repo_id, private, token, revision).upload(Path(model)))


def _card_text(folder: Path, repo_id: str) -> str:
    """Return the folder's model card, or a new one if it has none."""
    readme = folder / "README.md"
    if readme.exists():
        return readme.read_text("utf-8")
    model, _ = load_model(folder, "cpu")
    return method_of(model.config).render_card(model, repo_id, CardFacts())


def _files_to_upload(folder: Path) -> list[Path]:
    """Return the model's files: never data, checkpoints or pickles that lie in the same folder."""
    patterns = [*MODEL_FILES, TRAINING_LOG]
    if isinstance(load_config(folder), EncoderConfig):
        patterns = [pattern for pattern in patterns if pattern not in VOCABULARY_FILES]
    files = model_files(folder, patterns)
    if not any(file.suffix == ".safetensors" for file in files):
        raise InputError(f"{folder} has no model.safetensors. Load the model, and save it again with save_pretrained.")
    return [*files, *_code_files(folder)]


def _previous_files(api: HfApi, repo_id: str, revision: str | None) -> set[str]:
    """Return the names of the files of the model that the repository holds, without its owner's other files."""
    names = [name for name in api.list_repo_files(repo_id, revision=revision) if "/" not in name]
    found = {name for name in names if any(fnmatchcase(name, pattern) for pattern in _REPLACED)}
    scripts = [name for name in names if name.endswith(".py")]
    if "config.json" in names and scripts:
        with TemporaryDirectory() as folder, suppress(json.JSONDecodeError, FileNotFoundError):
            for name in ("config.json", *scripts):
                api.hf_hub_download(repo_id, name, revision=revision, local_dir=folder)
            found.update(file.name for file in _code_files(Path(folder)))
    return found


def _code_files(folder: Path) -> list[Path]:
    """Return the bundled modules and those that they import, without any other script in the folder. None is run."""
    from transformers.dynamic_module_utils import get_relative_import_files

    config = json.loads((folder / "config.json").read_text("utf-8"))
    auto_map = config.get("auto_map") or {}
    modules = {name.partition(".")[0] for name in map(str, auto_map.values()) if name.startswith("modeling_")}
    files = set()
    for module in modules:
        for prefix in _ENTRY_PREFIXES:
            entry = folder / f"{module.replace('modeling_', prefix)}.py"
            if entry.exists():
                files.add(entry)
                files.update(Path(name) for name in get_relative_import_files(entry))
    return sorted(files)
