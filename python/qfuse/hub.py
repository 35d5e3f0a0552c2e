"""Hub ids in the place of paths: OWNER/NAME, then any /PATH inside it, then any :QUANTIZATION,
which chooses among GGUF files, then any @REVISION."""

import glob
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from .errors import Error
from .settings import read_settings

# Pickles and code are never downloaded.
WANTED = ["*.json", "*.safetensors", "*.jinja", "tokenizer.model", "merges.txt"]
_ID = re.compile(
    r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?P<inside>(/\w[\w.-]*)*)"
    r"(:(?P<selector>\w[\w.-]*))?(@(?P<revision>.+))?"
)
_GGUF_END = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$")
_FILES = (".gguf", ".json", ".md", ".mlir", ".mlirbc", ".qfw", ".safetensors", ".txt")
# Mistral's own layout beside transformers', or a variant such as model.fp16.safetensors.
_SECOND_SET = re.compile(
    r"consolidated\b.*|(diffusion_pytorch_)?model\b.*\.(bf16|ema|fp16|fp32|non_ema)\b.*"
)
# The compiler refuses a model with one of these beside it, and so must see it.
_ADAPTERS = ["adapter_model", "adapters", "pytorch_lora_weights"]


class _Repository:
    """The `names` of the files under one folder: the Hub's if it answers, and else the cache's.

    What huggingface_hub raises depends on the HTTP library of its version, so all is caught.
    """

    def __init__(self, match: re.Match[str], folder: str) -> None:
        import huggingface_hub  # It takes longer to import than a model takes to open.

        self._hub, self._id, self._folder = huggingface_hub, match[0], folder
        self._where = {"repo_id": match["repo"], "revision": match["revision"]}
        self._snapshot, self._failure = self._find_cached(), ""
        try:
            timeout = huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT
            info = huggingface_hub.model_info(**self._where, timeout=timeout)
        except Exception as error:
            if not self._snapshot:
                raise self._explain(error) from error
            self._failure = f"note: only the cache was searched, since the Hub failed: {error}"
            found = filter(Path.is_file, self._snapshot.rglob("*"))
            files = [str(file.relative_to(self._snapshot)) for file in found]
        else:
            files = [file.rfilename for file in info.siblings or []]
            if self._snapshot and self._snapshot.name != info.sha:
                self._snapshot = None
        start = os.path.join(folder, "")
        self.names = [file.removeprefix(start) for file in files if file.startswith(start)]

    def _explain(self, error: Exception) -> Error:
        return Error(f"{self._id} is no folder, and the Hub does not give it: {error}")

    def _find_cached(self) -> Path | None:
        try:
            options = {"local_files_only": True, "allow_patterns": []}
            return Path(self._hub.snapshot_download(**self._where, **options))
        except (OSError, ValueError):
            return None

    def lack(self, what: str, note: str = "") -> Error:
        return Error("\n".join(filter(None, [f"{self._id} has {what}", self._failure or note])))

    def fetch(self, names: list[str]) -> Path:
        """Returns the folder. A download would draw its bars even with nothing to do."""
        files = [os.path.join(self._folder, name) for name in names]
        if not self._snapshot or not all((self._snapshot / file).exists() for file in files):
            patterns = list(map(glob.escape, files))
            try:
                snapshot = self._hub.snapshot_download(**self._where, allow_patterns=patterns)
            except Exception as error:
                raise self._explain(error) from error
            self._snapshot = Path(snapshot)
        return self._snapshot / self._folder


def _choose_weights(names: list[str], folder: Path) -> list[str]:
    """Of the safetensors files in and under a folder, the one set that the compiler takes."""
    adapters = [name for name in names if name.removesuffix(".safetensors") in _ADAPTERS]
    usual = [name for name in names if not _SECOND_SET.fullmatch(name)]
    for index in sorted(folder.glob("*.safetensors.index.json")):
        shards = read_settings(index).get("weight_map")
        if isinstance(shards, dict) and shards and all(shard in usual for shard in shards.values()):
            return [*set(shards.values()), *adapters]
    return [name for name in usual if "/" not in name] or [n for n in names if "/" not in n]


def _fetch_gguf(repository: _Repository, file: str, selector: str | None) -> Path:
    """The model that is that file, or has that selector at its name's end, or is the only one."""
    models: dict[str, list[str]] = {}
    for name in sorted(filter(_GGUF_END.search, repository.names)):
        models.setdefault(_GGUF_END.sub("", name), []).append(name)
    choices = [name for name in models if "mmproj" not in name.lower()]
    if file:
        found = [name for name in models if file in models[name]]
    else:
        end = re.compile(rf"(^|[-._/]){re.escape(selector)}$" if selector else "", re.IGNORECASE)
        found = list(filter(end.search, choices))
        # Q4_K_M does not mean UD-Q4_K_M, where both exist.
        if selector and len(found) == 2 and len(found[0]) != len(found[1]):
            found = [min(found, key=len)]
    if len(found) != 1:
        what = f"no GGUF file '{file or selector}'" if not found else "several GGUF files"
        note = f"note: choose one as OWNER/NAME:Q4_K_M, by its name's end: {', '.join(choices)}"
        raise repository.lack(what, note if choices else "")
    return repository.fetch(models[found[0]]) / models[found[0]][0]


def _download(match: re.Match[str], wanted: list[str]) -> Path:
    inside = match["inside"].removeprefix("/")
    folder, file = os.path.split(inside) if inside.endswith(_FILES) else (inside, "")
    repository = _Repository(match, folder)
    if file.endswith(".gguf") or match["selector"]:
        return _fetch_gguf(repository, file, match["selector"])
    if file:
        # Tensors have their configs beside them.
        wanted = [file, *(["*.json"] * file.endswith(".safetensors"))]
    here = [name for name in repository.names if "/" not in name]
    names = [name for name in here if any(fnmatchcase(name, pattern) for pattern in wanted)]
    if wanted == WANTED:
        if "modules.json" in names:  # sentence-transformers keeps each module in a folder.
            names += [name for name in repository.names if fnmatchcase(name, "[0-9]*/config.json")]
        # An index is among the small files, and tells which weights are the model's.
        names = [name for name in names if not name.endswith(".safetensors")]
        weights = [name for name in repository.names if name.endswith(".safetensors")]
        weights = weights and _choose_weights(weights, repository.fetch(names))
        if not weights and any(map(_GGUF_END.search, repository.names)):
            return _fetch_gguf(repository, "", None)
        if not weights and names:
            note = "note: name a config file or a folder inside it"
            raise repository.lack("no safetensors files, and qfuse never opens pickles", note)
        names += weights
    if not names or (file and file not in names):
        raise repository.lack(f"no config or safetensors file at '{inside}'")
    return repository.fetch(names) / file


def locate(name: str | os.PathLike[str], wanted: list[str] = WANTED) -> Path:
    """Downloads a Hub id, and leaves a path as it is, whether or not it exists.

    A `Path` is never an id, and nor is a name that starts with a folder that is here.
    """
    match = _ID.fullmatch(name) if isinstance(name, str) else None
    if not match or match["repo"].endswith(_FILES) or os.path.lexists(match[0].split("/")[0]):
        return Path(name)
    return _download(match, wanted)


def locate_adapter(given: str | os.PathLike[str]) -> str:
    """As `--lora` takes it: PATH or NAME=PATH. A Hub id is named after its last part."""
    name, path = "", given
    if isinstance(given, str) and "=" in given and not os.path.exists(given):
        name, _, path = given.partition("=")
    if (found := locate(path)) != Path(path):
        name = name or re.split("[:@]", str(path))[0].rpartition("/")[2].removesuffix(".gguf")
    return f"{name}={found.absolute()}" if name else str(found.absolute())


def is_gguf(path: Path) -> bool:
    """By its first bytes, since some stores name their files by a hash."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def find_checkpoint(model: str | os.PathLike[str]) -> Path:
    """The folder, or the GGUF file, of that path or Hub id."""
    if not (path := locate(model)).is_dir() and not is_gguf(path):
        raise Error(f"{model} is no folder, no GGUF file, and no Hub id of the form OWNER/NAME")
    return path
