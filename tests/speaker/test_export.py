import json
from pathlib import Path

import onnxruntime
import yaml
from helpers import arrays, assert_same_arrays, kaldi_conf, subtools


def test_plain_onnxruntime_embeds_from_an_exports_metadata(kaldi, model, data):
    """Kaldi is the front end."""
    subtools("model", "export", model, "speaker.onnx")
    session = onnxruntime.InferenceSession("speaker.onnx")
    facts = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    for part in ("features", "cmvn", "vad"):
        Path(part).write_text(kaldi_conf(facts["frontend"][part]))
    kaldi("""
        compute-mfcc-feats --dither=0 scp:data/wav.scp ark:- | compute-vad --config=vad ark:- ark:vad.ark
        compute-fbank-feats --config=features scp:data/wav.scp ark:- |
          apply-cmvn-sliding --config=cmvn ark:- ark:- | select-voiced-frames ark:- ark:vad.ark ark:in.ark
    """)
    inputs = arrays("in.ark")
    found = {utt: session.run(["embedding"], {"frames": frames[None]})[0][0] for utt, frames in inputs.items()}
    subtools("speaker", "embed", "--precision=fp32", model, data, "out")
    assert_same_arrays(found, arrays("out/xvector.scp"), 1e-3)
    assert "speakers" not in facts and facts["network"]["context"] == 12


def test_info(model):
    shown = yaml.safe_load(subtools("model", "info", model))
    assert shown["task"] == "speaker" and shown["onnx"]["inputs"] == {"frames": [1, "any", 20]}
