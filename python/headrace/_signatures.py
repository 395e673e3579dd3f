"""`Model.signatures`. The extension imports this module."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from headrace import _core
from headrace._notices import report_missing_ops
from headrace._types import Error, ErrorCode


class UnknownSignatureError(Error, KeyError):
    """It is a KeyError too, as the users of a mapping expect."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # A KeyError would put the message in quotes.


class Signatures(Mapping[str, _core.Model]):
    """A model's signatures by name. Each is prepared when it is first looked up."""

    def __init__(self, model: _core.Model) -> None:
        self._model = model
        self._positions = {name: i for i, name in enumerate(_core.signature_names(model))}

    def __getitem__(self, name: str) -> _core.Model:
        if name not in self._positions:
            raise UnknownSignatureError(
                f"the model has no signature {name!r}; its signatures are {list(self)}",
                ErrorCode.NOT_FOUND,
            )
        model = _core.signature_at(self._model, self._positions[name])
        report_missing_ops(_core.fallback_ops(model), f"signature {name!r}")
        return model

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __repr__(self) -> str:
        return f"<headrace signatures {list(self)}>"
