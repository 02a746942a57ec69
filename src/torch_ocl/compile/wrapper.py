"""Our changes to the Python that Inductor writes around the kernels."""

from typing import Any

from torch_ocl.compile.inductor import PythonWrapperCodegen, SubgraphPythonWrapperCodegen, config, ir


class _Changes(PythonWrapperCodegen):
    def make_allocation(self, name: str, device: Any, *arguments: Any, **keywords: Any) -> str:
        line = super().make_allocation(name, device, *arguments, **keywords)
        return line.replace("device='ocl'", f"device='{device}'").replace("= empty_strided(", "= torch.empty_strided(")

    def generate_fallback_kernel(self, node: Any) -> None:
        super().generate_fallback_kernel(node)
        self._conform(node, node)

    def codegen_multi_output(self, node: Any) -> None:
        super().codegen_multi_output(node)
        self._conform(node, node.inputs[0])

    def _conform(self, result: Any, kernel: Any) -> None:
        """PyTorch's meta function has predicted the layout, and our eager op may have chosen another."""
        layout = result.get_output_spec()
        if not isinstance(kernel, ir.FallbackKernel) or not isinstance(layout, ir.Layout):
            return
        is_new = not (kernel.alias_names or kernel.get_mutation_names() or kernel.mutation_outputs)
        if layout.device.type == "ocl" and is_new:
            name, (sizes, strides) = result.get_name(), map(self.codegen_shape_tuple, (layout.size, layout.stride))
            for dim, size in enumerate(layout.size):
                if size in kernel.get_unbacked_symbol_defs():  # torch 2.16 defines it only after this
                    self.writeline(f"{size} = {name}.size({dim})")
            self.writeline(f"{name} = _ocl_conform({name}, {sizes}, {strides}, {layout.dtype})")


class _SubgraphWrapper(_Changes, SubgraphPythonWrapperCodegen):
    pass


class Wrapper(_Changes):
    @staticmethod
    def create(is_subgraph: bool, subgraph_name: Any, parent_wrapper: Any, partition_signatures: Any = None) -> Any:
        return _SubgraphWrapper(subgraph_name, parent_wrapper, partition_signatures) if is_subgraph else Wrapper()

    def write_header(self) -> None:
        super().write_header()
        # A backward graph names its inputs after the ops that made them, which would hide plainer names.
        self.header.writeline("from torch_ocl.compile.generated import conform as _ocl_conform, fused as _ocl_fused")

    def generate_end(self, result: Any) -> None:
        super().generate_end(result)
        if getattr(config.post_grad_custom_post_pass, "replays", False):
            result.writeline("from torch_ocl.compile.capture import replaying")
            result.writeline("call = replaying(call)")
        result.writeline("from torch_ocl.compile.generated import without_subclasses")
        result.writeline("call = without_subclasses(call)")
