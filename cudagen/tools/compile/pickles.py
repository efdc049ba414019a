"""The form in which a compiled module is pickled: built-in types, with named fields.

Users store these pickles, so the keys are frozen. A field can be added if it has a
default. If one is renamed, `from_data` must still read the old name. If an earlier
release would misread a change, raise `FORMAT`.
"""

from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from ...generator.project.inputs import Inputs
from ...generator.project.settings import Folder, Settings
from ...runtime.schema.images import Image
from ...runtime.schema.targets import Target
from .artifact import Artifact, Export
from .request import KEYWORDS, Request

FORMAT = 1

Data = dict[str, Any]


def to_data(request: Request, artifact: Artifact) -> Data:
    """Return all that is needed to make the module again, and to extend it."""
    settings = {name: getattr(request.settings, name) for name in KEYWORDS}
    settings["include"] = [(text, str(base)) for text, base in settings["include"]]
    settings["cuda_home"] = settings["cuda_home"] and str(settings["cuda_home"])
    images = [each._asdict() | {"target": str(each.target)} for each in artifact.images]
    return {
        "format": FORMAT,
        "request": {
            **request._asdict(),
            "path": str(request.path),
            "settings": settings,
        },
        "artifact": {
            **artifact._asdict(),
            "images": images,
            "exports": [export._asdict() for export in artifact.exports],
            "inputs": artifact.inputs._asdict(),
        },
    }


def from_data(data: Data) -> tuple[Request, Artifact]:
    """Read what `to_data` returned, in this release or an earlier one."""
    if data["format"] > FORMAT:
        raise UnpicklingError(
            "this compiled module was pickled by a later release. Upgrade cudagen"
        )
    return _request(**data["request"]), _artifact(**data["artifact"])


def _request(path: str, settings: Data, **rest: Any) -> Request:
    home = settings["cuda_home"]
    paths: Data = {
        "include": tuple(Folder(text, Path(at)) for text, at in settings["include"]),
        "cuda_home": home and Path(home),
    }
    return Request(path=Path(path), settings=Settings(**settings | paths), **rest)


def _artifact(
    images: list[Data], exports: list[Data], inputs: Data, **rest: Any
) -> Artifact:
    return Artifact(
        images=tuple(_image(**image) for image in images),
        exports=tuple(Export(**export) for export in exports),
        inputs=Inputs(**inputs),
        **rest,
    )


def _image(target: str, **rest: Any) -> Image:
    return Image(target=Target.parse(target), **rest)
