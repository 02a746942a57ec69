"""Tells Inductor which loops can share a kernel, and writes each group's call."""

from collections.abc import Sequence
from typing import Any

import sympy

from torch_ocl.compile.fused.program import to_text
from torch_ocl.compile.inductor import BackendFeature, BaseScheduling, V
from torch_ocl.compile.prebuilding import prebuild_fused_kernel
from torch_ocl.compile.tracing import Tracer

MOST_TENSORS = 24  # every device has room for their arguments, and registers for their values


class Scheduling(BaseScheduling):
    def get_backend_features(self, device: Any) -> Any:
        return {BackendFeature.REDUCE_TO_SINGLE_ELEMENT}  # so Inductor splits no reduction: the planner does

    def group_fn(self, sizes: Sequence[Sequence[sympy.Expr]]) -> tuple[Any, ...]:
        return tuple(V.graph.sizevars.simplify(sympy.Mul(*part)) for part in sizes)

    def can_fuse_vertical(self, node1: Any, node2: Any) -> bool:
        if node1.is_template() or node2.is_template():
            return False
        names = node1.used_buffer_names() | node2.used_buffer_names()
        members = node1.get_operation_names() | node2.get_operation_names()
        if len(names) - len(self._local_buffers([node1, node2], members)) > MOST_TENSORS:
            return False
        if node1.is_reduction() == node2.is_reduction():
            return node1.group == node2.group
        reduction, other = (node1, node2) if node1.is_reduction() else (node2, node1)
        rows, length = reduction.group[1]
        return other.group[1][0] in (rows, V.graph.sizevars.simplify(rows * length))

    can_fuse_horizontal = can_fuse_vertical

    def codegen_node(self, node: Any) -> None:
        local = self._local_buffers([node], node.get_operation_names())
        rows, length = node.group[1]
        tracer = Tracer(rows, length, local)
        for member in node.get_nodes():
            tracer.trace(member)
        program = to_text(tracer.finish())
        prebuild_fused_kernel(program, tracer, node.get_device())
        V.graph.removed_buffers.update(local)
        for member in node.get_nodes():
            member.mark_run()  # allocates its buffers
        wrapper = V.graph.wrapper_code
        sizes, numbers = ([*map(wrapper.codegen_python_sizevar, exprs)] for exprs in (tracer.sizes, tracer.numbers))
        lists = ", ".join(f"[{', '.join(items)}]" for items in (tracer.inputs, tracer.outputs, sizes, numbers))
        origins = sorted({origin.name for member in node.get_nodes() for origin in member.node.origins})
        wrapper.writeline(f"# {', '.join(origins)}")
        wrapper.writeline(f"_ocl_fused({program!r}, {lists})")
        self.free_buffers_in_scheduler()

    def flush(self) -> None:
        pass

    def codegen_sync(self) -> None:
        V.graph.wrapper_code.writeline("torch.ocl.synchronize()")

    def _local_buffers(self, groups: Sequence[Any], members: Any) -> list[str]:
        assert self.scheduler
        written = (name for group in groups for name in group.get_buffer_names())
        return [name for name in written if self.scheduler.can_buffer_be_removed_through_fusion(name, members)]
