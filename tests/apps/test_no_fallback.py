"""The other tests rely on this."""

import pytest
import torch
from support import run_python


def test_a_fallback_raises_here_and_in_a_child():
    with pytest.raises(NotImplementedError, match="rules out"):
        torch.linalg.eig(torch.eye(2).to("ocl"))
    ran = run_python("import torch, torch_ocl; torch.linalg.eig(torch.eye(2).to('ocl'))")
    assert ran.returncode and "FallbackWarning" in ran.stderr
