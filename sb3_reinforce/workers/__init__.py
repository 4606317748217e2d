"""
Playing whole episodes in other processes, or on a Dask cluster.

``env`` is what users pass, ``source`` asks for a batch's episodes, and ``crew`` shares them out among the workers of a
``pool``. In a worker, ``remote`` takes the message and ``player`` plays. This file imports nothing, so that a Dask
scheduler needs no torch.
"""
