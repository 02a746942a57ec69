"""Rewrites a prepared graph so that its products and convolutions take fewer launches and passes over memory."""

import torch

from torch_ocl.compile.inductor import config
from torch_ocl.compile.products.bitsandbytes import adopt_products
from torch_ocl.compile.products.epilogues import fuse_epilogues
from torch_ocl.compile.products.joining import join_products
from torch_ocl.compile.products.widening import widen_results


def rewrite(graph: torch.fx.Graph) -> None:
    adopt_products(graph)
    if config.epilogue_fusion:
        fuse_epilogues(graph, takes_twins=config.batch_fusion)
        widen_results(graph)
    if config.batch_fusion:
        join_products(graph)
