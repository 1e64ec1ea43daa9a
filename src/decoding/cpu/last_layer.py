"""Of a token that nothing is sampled after, the model's last layer needs only the KV."""

from collections.abc import Callable
from typing import Any


class LastLayer:
    """Runs what follows that layer's attention for each request's last token alone."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._rows: Any = None
        self._forward, runner._model_forward = runner._model_forward, self._forward_model
        layer = runner.model.model.layers[-1]
        layer.mlp.forward = self._on_sampled_rows(layer.mlp.forward)
        projection = layer.self_attn.o_proj
        projection.forward = self._on_sampled_rows(projection.forward)

    def _forward_model(self, **inputs: Any) -> Any:
        ends = self._runner.query_start_loc.cpu[1 : self._runner.input_batch.num_reqs + 1]
        self._rows = ends.long() - 1 if ends[-1] > len(ends) else None
        try:
            return self._forward(**inputs)
        finally:
            self._rows = None

    def _on_sampled_rows(self, forward: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def forward_rows(states: Any) -> Any:
            if self._rows is None:
                return forward(states)
            output = forward(states[self._rows])
            # A linear layer returns its bias as well.
            if isinstance(output, tuple):
                return self._spread(output[0], len(states)), *output[1:]
            return self._spread(output, len(states))

        return forward_rows

    def _spread(self, rows: Any, length: int) -> Any:
        return rows.new_zeros(length, rows.shape[1]).index_copy_(0, self._rows, rows)
