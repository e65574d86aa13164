import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

SCRIPT = """
import sys
from pathlib import Path
from orchestrator.nodes.retrieval.embeddings.sentence_model import embed_sentences
try:
    embed_sentences(Path("no-model"), ["Hi"])
finally:
    print("onnxruntime" in sys.modules)
"""


@pytest.mark.skipif(not find_spec("onnxruntime"), reason="needs the local-embeddings extra")
@pytest.mark.slow
def test_onnx_runtime_telemetry_is_disabled(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "ORT_"))}
    environment["HOME"] = str(tmp_path)
    process = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert process.stdout == "True\n"
    assert list(tmp_path.rglob("deviceid")) == []
