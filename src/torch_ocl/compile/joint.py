"""The last pass before a graph is cut into its forward and its backward."""

from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.compile import inductor, redrawing
from torch_ocl.compile.flex import rewriting
from torch_ocl.runtime.torch_internals import is_fused_attention_enabled, tree_leaves


@dataclass
class JointPass(inductor.CustomGraphPass):
    users_passes: Any = None

    def uuid(self) -> Any:
        """`sdpa_kernel` decides what attention is traced as, and the caches would not notice."""
        theirs = [isinstance(each, inductor.CustomGraphPass) and each.uuid() for each in self._theirs()]
        return (is_fused_attention_enabled(), *theirs) if all(theirs) else None

    def __call__(self, graph: torch.fx.Graph) -> None:
        for each in self._theirs():
            each(graph)
        # Tracing has used the answer, but the question's tag says that it draws random numbers.
        for node in list(graph.find_nodes(op="call_function", target=torch.ops.aten._fused_sdp_choice.default)):
            graph.erase_node(node)
        rewriting.rewrite(graph)
        redrawing.split(graph)

    def _theirs(self) -> list[Any]:
        return [each for each in tree_leaves(self.users_passes) if each]
