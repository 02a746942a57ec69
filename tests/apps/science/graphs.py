import torch
from torch_geometric import EdgeIndex, nn, utils
from torch_geometric.data import Batch, Data

NODES = 12


def edges():
    """Sorted, and with a node that has none."""
    return (torch.rand(NODES - 1, NODES - 1) < 0.3).nonzero().t().contiguous()


def csr(device):
    return utils.to_torch_csr_tensor(edges(), size=(NODES, NODES)).to(device)


def through(layers, graph, device):
    """Each layer's result and gradients."""
    outcomes = []
    for layer in layers:
        x = torch.randn(NODES, 8).to(device).requires_grad_()
        y = layer.to(device)(x, graph)
        outcomes.append((y, torch.autograd.grad(y, (x, *layer.parameters()), torch.randn(y.shape).to(device))))
    return outcomes


def common_layers():
    return nn.GCNConv(8, 8), nn.GATConv(8, 4, heads=2), nn.SAGEConv(8, 8), nn.SAGEConv(8, 8, aggr="max")


def with_edge_index(device):
    return through(common_layers(), edges().to(device), device)


def with_csr(device):
    return through(common_layers(), csr(device), device)


def with_coo(device):
    return through(common_layers(), csr(device).to_sparse_coo(), device)


def with_sorted_edges(device):
    graph = EdgeIndex(edges(), sparse_size=(NODES, NODES)).to(device).sort_by("col").values
    with torch.no_grad():
        products = [graph.matmul(torch.randn(NODES, 8).to(device), reduce=r, transpose=True) for r in ("sum", "mean")]
    return through(common_layers(), graph, device), products


def more_layers(device):
    layers = nn.GINConv(torch.nn.Linear(8, 8)), nn.GATv2Conv(8, 8), nn.TransformerConv(8, 8), nn.ChebConv(8, 8, 2)
    return through((*layers, nn.APPNP(2, 0.1)), edges().to(device), device)


def batches(device):
    batch = Batch.from_data_list([Data(torch.randn(NODES, 8), edges()) for _ in range(3)]).to(device)
    pools = nn.global_add_pool, nn.global_mean_pool, nn.global_max_pool
    return {
        "pools": [pool(batch.x, batch.batch) for pool in pools],
        "top k": nn.TopKPooling(8).to(device)(batch.x, batch.edge_index, batch=batch.batch)[:2],
        "dense": (utils.to_dense_adj(batch.edge_index, batch.batch), utils.to_dense_batch(batch.x, batch.batch)),
        "undirected": utils.to_undirected(batch.edge_index),
        "csr": utils.to_torch_csr_tensor(batch.edge_index).to_dense(),
    }


JOBS = with_edge_index, with_csr
MORE_JOBS = with_coo, with_sorted_edges, more_layers, batches
