import json
import shutil
from pathlib import Path

import kaldiio
import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from helpers import ROOT, arrays, kaldi_conf, refused, relative_rms, snapshot, subtools, table

from subtools import load
from subtools.asr.model import AsrModel
from subtools.errors import UserError


def test_plain_onnxruntime_streams_an_export_from_its_metadata(kaldi, recogniser, model):
    """Kaldi is the front end. The loop is the one in the manual."""
    subtools("model", "export", model, "asr.onnx")
    onnx.checker.check_model("asr.onnx", full_check=True)
    session = onnxruntime.InferenceSession("asr.onnx")
    facts = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    frontend, extractor = facts["frontend"], model / "extractor"
    Path("conf").write_text(kaldi_conf(frontend["features"]))
    kaldiio.save_mat("stats", np.array(frontend["global_stats"]))
    Path("wav.scp").write_text(f"u {table(recogniser / 'test/wav.scp')['s0-0']}\n")
    kaldi(f"""
        compute-{frontend["features"]["type"]}-feats --config=conf scp:wav.scp ark:raw.ark
        apply-cmvn-online --cmn-window={frontend["cmvn"]["cmn_window"]} stats ark:raw.ark ark:feats.ark
        ivector-extract-online2 --lda-matrix={extractor}/final.mat --global-cmvn-stats={extractor}/global_cmvn.stats \
          --cmvn-config={extractor}/online_cmvn.conf --splice-config={extractor}/splice.conf \
          --diag-ubm={extractor}/final.dubm --ivector-extractor={extractor}/final.ie \
          'ark:echo u u|' ark:raw.ark ark:iv.ark
    """)
    names = {"feats": arrays("feats.ark")["u"], "ivectors": arrays("iv.ark")["u"], **globals()}
    exec((ROOT / "docs/python.md").read_text().rpartition("```python")[2].partition("```")[0], names)
    outputs = names["outputs"]

    subtools("asr", "compute", "--precision=fp32", model, recogniser / "test", "out")
    assert relative_rms(np.concatenate(outputs), arrays("out/output.scp")["s0-0"]) < 2e-3


def test_info(model):
    shown, network = yaml.safe_load(subtools("model", "info", model)), AsrModel.read(model).untrained_network()
    assert shown["parameters"] == sum(weights.numel() for weights in network.parameters())
    assert (shown["task"], shown["frontend"]["features"]["sample_frequency"]) == ("asr", 16000)
    assert shown["onnx"]["inputs"]["feats"][2] == 12 and shown["frontend"]["ivectors"]["dim"] == 3
    assert shown["graph"]["words"] == 5 and shown["graph"]["beam"] == 15
    assert json.loads(subtools("model", "info", "--json", model))["id"] == shown["id"]


def test_refusals(recogniser, model):
    shutil.copytree(model, "copy")
    for name in ("network.onnx", "model.json", "graph/HCLG.fst"):
        assert "a part of the model" in refused("model", "export", "copy", f"copy/{name}")
    assert snapshot("copy") == snapshot(model)
    assert subtools("model", "info", recogniser / "exp") == subtools("model", "info", model)
    assert "import-kaldi" in refused("model", "info", "chain/final.mdl")
    for name in ("weights.safetensors", "network.onnx"):
        Path("copy", name).write_bytes((model / name).read_bytes()[:1000])
        assert f"{name}: truncated" in refused("model", "info", "copy")
    with pytest.raises(UserError, match=r"did you mean .*beam"):
        load(model, beem=3)
    with pytest.raises(UserError, match="fp32"):
        load(model, precision="fp16")
