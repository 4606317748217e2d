"""The optional dependencies."""


def missing_extra(what: str, extra: str) -> ImportError:
    return ImportError(f'{what} needs an optional extra. In the sb3-reinforce folder, run: pip install ".[{extra}]"')
