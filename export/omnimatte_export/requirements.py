"""Checks for the optional packages that training needs."""

from importlib.util import find_spec

from omnimatte.errors import OmnimatteError


def require_torch() -> None:
    if find_spec("torch") is None:
        raise OmnimatteError(
            "fitting and training need PyTorch: run `python3 install.py --train` in the Omnimatte directory"
        )


def require_transformers() -> None:
    if find_spec("torch") is None or find_spec("transformers") is None:
        raise OmnimatteError("converting SAM needs PyTorch and transformers: run `python3 install.py --select`")
