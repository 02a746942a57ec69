"""Models made of torch.nn alone."""

import pytest
import torch
from models.comparison import assert_trains_as_on_cpu
from support import on_device_only
from torch import nn
from torch.nn.utils import rnn

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_tagger(kind):
    def forward(model, tokens):
        packed = rnn.pack_padded_sequence(model[0](tokens), [4, 7, 2], enforce_sorted=False)
        return model[2](rnn.pad_packed_sequence(model[1](packed)[0])[0])

    model = nn.ModuleList([nn.Embedding(20, 8), kind(8, 12, 2, bidirectional=True), nn.Linear(24, 5)])
    assert_trains_as_on_cpu(model, forward, torch.randint(20, (7, 3)))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_transformer_encoder_in_eval_mode():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 48, batch_first=True), 2).eval()
    tokens, padding = torch.randn(2, 9, 32), torch.arange(9) >= torch.tensor([[9], [5]])
    assert_trains_as_on_cpu(model, lambda model, x, padding: model(x, src_key_padding_mask=padding), tokens, padding)
    with torch.no_grad():  # PyTorch's fast path
        expected = model(tokens, src_key_padding_mask=padding)
        with on_device_only():
            actual = model.to("ocl")(tokens.to("ocl"), src_key_padding_mask=padding.to("ocl"))
    torch.testing.assert_close(actual.cpu(), expected)
