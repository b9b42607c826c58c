"""Our TDNN-F, denominator and training data in Kaldi's formats, for its binaries to work on."""

from collections.abc import Iterator
from pathlib import Path

import kaldiio
import numpy as np

from subtools.asr.examples import Examples
from subtools.asr.supervision import Acceptor
from subtools.data.archives import load
from subtools.nn.config import TdnnfConfig


def network_config(config: TdnnfConfig, features: int, ivectors: int, outputs: int) -> str:
    """The components that Kaldi's xconfig makes of the same layers, less dropout and SpecAugment."""
    lines = [f"input-node name=input dim={features}", f"input-node name=ivector dim={ivectors}"]

    def node(kind: str, source: str, **options: object) -> str:
        name = f"n{len(lines)}"
        if "output_dim" in options:
            options |= {"l2_regularize": 0.01, "max_change": 0.75}
        words = " ".join(f"{key.replace('_', '-')}={value}" for key, value in options.items())
        lines.append(f"component name={name} type={kind}Component {words}")
        lines.append(f"component-node name={name} component={name} input={source}")
        return name

    def active(source: str) -> str:
        return node("BatchNorm", node("RectifiedLinear", source, dim=wide, self_repair_scale=1e-5), dim=wide)

    def affine(source: str, inputs: int, dim: int) -> str:
        return node("NaturalGradientAffine", source, input_dim=inputs, output_dim=dim)

    def projected(source: str) -> str:
        return node("Linear", source, input_dim=wide, output_dim=config.prefinal, orthonormal_constraint=-1)

    wide, narrow, side = config.dim, config.bottleneck, config.input_frames // 2
    normal = node("BatchNorm", "input", dim=features)
    spliced = "".join(f"Offset({normal}, {offset}), " for offset in range(-side, side + 1))
    top = active(affine(f"Append({spliced}ReplaceIndex(ivector, t, 0))", (2 * side + 1) * features + ivectors, wide))
    for stride in config.strides:
        before, after = (f"-{stride},0", f"0,{stride}") if stride else ("0", "0")
        options = {"use_bias": "false", "orthonormal_constraint": -1}
        linear = node("Tdnn", top, input_dim=wide, output_dim=narrow, time_offsets=before, **options)
        layer = active(node("Tdnn", linear, input_dim=narrow, output_dim=wide, time_offsets=after))
        top = node("NoOp", f"Sum(Scale({config.bypass}, {top}), {layer})", dim=wide)
    top = node("BatchNorm", projected(active(affine(projected(top), config.prefinal, wide))), dim=config.prefinal)
    last = affine(top, config.prefinal, outputs)
    lines.append(f"output-node name=output input={last}")
    return "\n".join(lines) + "\n"


def fst_text(graph: Acceptor) -> str:
    arcs = zip(graph.source, graph.destination, graph.output + 1, graph.output + 1, -np.log(graph.weight))
    finals = ((state, -np.log(graph.final[state])) for state in np.flatnonzero(graph.final))
    return "".join(" ".join(map(str, line)) + "\n" for line in (*arcs, *finals))


def write_examples(examples: Examples) -> None:
    """feats.ark, ivectors.ark and supervision.txt. A numerator is one even alignment, the cheapest there can be."""
    train = sorted(examples.train)
    kaldiio.save_ark("feats.ark", {example.utt: load(example.feats) for example in train})
    kaldiio.save_ark("ivectors.ark", {example.utt: load(example.ivectors) for example in train})
    Path("supervision.txt").write_text("".join(_supervisions(examples)))


def _supervisions(examples: Examples) -> Iterator[str]:
    supervision = examples.supervision
    names, biphones = supervision.pronounce.lang.phones, supervision.biphones
    for example in sorted(examples.train):
        phones = [names[phone] for choices in supervision.pronounce(example.text.split()) for phone in choices[0][0]]
        frames = -(-example.frames // 3)
        owners = np.arange(frames) * len(phones) // frames
        labels = 2 * np.array(biphones.units(phones))[owners] + (np.diff(owners, prepend=-1) == 0) + 1
        yield f"{example.utt} <Supervision> <Weight> 1 <NumSequences> 1 <FramesPerSeq> {frames} "
        yield f"<LabelDim> {biphones.num_outputs} <End2End> F \n"
        yield from (f"{time} {time + 1} {label} {label}\n" for time, label in enumerate(labels))
        yield f"{frames}\n\n</Supervision>\n"
