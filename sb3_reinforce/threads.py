"""Keeping thread pools out of each other's way."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch as th
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


@contextmanager
def few_threads(torch_too: bool) -> Iterator[None]:
    """
    Run NumPy's BLAS, and optionally torch, on one thread in this block.

    Each library's idle threads spin while the other works. On small networks that costs far more than the threads
    gain, and many times more when other jobs share the cores.
    """
    before = th.get_num_threads()
    with _controller().limit(limits=1, user_api="blas"):
        th.set_num_threads(1 if torch_too else before)
        try:
            yield
        finally:
            th.set_num_threads(before)
