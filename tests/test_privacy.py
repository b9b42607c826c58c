import os
import subprocess
import sys
from pathlib import Path


def test_onnxruntime_stores_no_device_id(tmp_path):
    code = "import subtools, onnxruntime; onnxruntime.get_available_providers()"
    subprocess.run([sys.executable, "-Bc", code], env={"PATH": os.defpath, "HOME": tmp_path}, check=True)
    assert not list(Path().rglob("*"))
