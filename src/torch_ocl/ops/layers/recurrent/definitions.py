"""The ops of recurrent layers. Two take a layer through all its steps, given the products of its inputs.

Weights and states have a first dimension for the directions. Other tensors have a row for each token, in a
PackedSequence's order, and then the directions. All have one dtype. A `schedule` has each sequence's length, and then
the first token of each time. Without one, all sequences are equally long.

With a schedule, the rows may outnumber the tokens, up to their `bucket`. Results have zeros in those rows.
"""

import torch

from torch_ocl.ops.layers.recurrent import formulas

_library = torch.library.Library("ocl", "FRAGMENT")
_library.define(
    "rnn_steps(str mode, Tensor inputs, Tensor h, Tensor? c, Tensor weight, Tensor? bias, Tensor? projection,"
    " Tensor? schedule, bool saves) -> (Tensor out, Tensor last_h, Tensor? last_c, Tensor? saved, Tensor? previous)"
)
# `grad_inputs` is there only where it differs from `grad_sums`, the gradient of the state's product.
_library.define(
    "rnn_steps_backward(str mode, Tensor grad_out, Tensor grad_last_h, Tensor? grad_last_c, Tensor saved,"
    " Tensor previous, Tensor weight, Tensor? projection, Tensor? schedule)"
    " -> (Tensor grad_sums, Tensor? grad_inputs, Tensor? grad_projected, Tensor grad_h, Tensor? grad_c)"
)
# A whole network on sequences of one length, time first. It gives the output and the last states.
_library.define(
    "rnn_inference(str mode, Tensor x, Tensor[] states, Tensor[] parameters, bool has_biases, int layers) -> Tensor[]"
)
_library.impl("rnn_inference", formulas.network, "CPU")
_library.impl("rnn_steps", formulas.steps, "CPU")
_library.impl("rnn_steps_backward", formulas.steps_backward, "CPU")

INFERENCE = torch.ops.ocl.rnn_inference.default
STEPS = torch.ops.ocl.rnn_steps.default
STEPS_BACKWARD = torch.ops.ocl.rnn_steps_backward.default
