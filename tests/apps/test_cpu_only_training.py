import json
import os
import subprocess
import sys
from pathlib import Path


def test_our_import_changes_no_result_on_the_cpu(tmp_path):
    """With no device named where ocl:0 is the CPU, and with the CPU named where it is a GPU."""

    def results(how):
        command = [sys.executable, Path(__file__).with_name("cpu_only_training.py"), how]
        variables = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
        ran = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout.splitlines()[-1])

    for ours, plain in zip(results("with"), results("without"), strict=True):
        assert [library for library in plain if ours[library] != plain[library]] == []
