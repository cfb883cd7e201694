"""A loop of many small CUDA kernels, recorded once and then launched as one graph."""

from collections.abc import Callable

import torch
from torch import Tensor

_Pair = tuple[Tensor, Tensor]


class Replayed:
    """Wraps a function of CUDA tensors that needs no gradient and never waits for the device.

    Keeps one graph for each set of shapes: an epoch's last window is shorter than the others.
    """

    def __init__(self, function: Callable[..., _Pair]) -> None:
        self._function = function
        self._graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor], _Pair]] = {}

    @torch.no_grad()
    def __call__(self, *inputs: Tensor) -> _Pair:
        key = tuple((tensor.shape, tensor.dtype) for tensor in inputs)
        if key not in self._graphs:
            self._graphs[key] = self._record([tensor.clone() for tensor in inputs])
        graph, slots, (first, second) = self._graphs[key]
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        graph.replay()
        # The next replay overwrites the graph's own outputs.
        return first.clone(), second.clone()

    def _record(self, slots: list[Tensor]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], _Pair]:
        # cuBLAS sets itself up on first use, which cannot be recorded.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self._function(*slots)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        # NCCL's watchdog thread must stay free to query the device meanwhile.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            outputs = self._function(*slots)
        return graph, slots, outputs
