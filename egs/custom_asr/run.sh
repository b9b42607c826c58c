#!/usr/bin/env bash
# Speech recognition on your own audio and transcripts. README.md describes the layouts that --corpus takes.
# Usage: bash run.sh --corpus DIR [--lexicon FILE] [--lm FILE.arpa | --lm-order 3] [--characters]
#          [--stage 0] [--endstage 5] [--config conf/tdnnf.yaml] [--set key.sub=value]... [--exp DIR]
#          [--nj N] [--cmd CMD] [--gpu-id N] [--omp-num-threads N] [--restart]
. "$(dirname "$0")/utils/recipe.sh"

stage=0
endstage=5
config=conf/tdnnf.yaml
exp=             # By default exp/ and the config's name.
nj=$(nproc)
corpus=
lexicon=         # Without one, words are pronounced as they are spelt.
lm=              # Without one, an n-gram is trained on the training transcripts.
lm_order=3
characters=false # Tune and align by characters, as for Chinese.

. utils/parse_options.sh
begin 5 "$@"
[[ -z $lexicon ]] || lexicon=$(from_caller "$lexicon")
[[ -z $lm ]] || lm=$(from_caller "$lm")
[[ -z $lm || -f $lm ]] || die "--lm $lm: no such file"
unit=()
! $characters || unit=(--characters)

if stage 0 "Data directories"; then
  [[ -n $corpus ]] || die "give --corpus, a folder of audio and transcripts; see $PWD/README.md"
  python3 local/prepare_data.py "$corpus" data
  for set in train dev test; do
    subtools data validate --skip-feats "data/$set"
  done
fi

if stage 1 "Features"; then
  for set in train dev test; do
    needs 0 "data/$set/wav.scp"
    subtools feats from-config "${overrides[@]}" --nj "$nj" --cmd "$train_cmd" "$config" "data/$set"
  done
fi

if stage 2 "Lexicon, language model, i-vectors and supervision"; then
  needs 1 data/train/feats.scp
  subtools asr lang ${lexicon:+"--lexicon=$lexicon"} --text data/train data/lang
  [[ -n $lm ]] || submit "$train_cmd" data/local/lm.log \
    subtools asr lm --order "$lm_order" --lang data/lang data/train data/local/lm.arpa.gz
  subtools asr supervision "${overrides[@]}" --nj "$nj" --cmd "$train_cmd" "$config" data/train
fi

if stage 3 "Train"; then
  needs 2 data/train/lists/asr_train
  subtools train "${train_flags[@]}" "$config" data/train "$exp"
fi

if stage 4 "Graph and decoding"; then
  needs 3 "$exp/model"
  needs 2 "${lm:=data/local/lm.arpa.gz}"
  run=("${device[@]}" --nj "$nj" --cmd "$decode_cmd" "$exp/model")
  submit "$train_cmd" "$exp/log/graph.log" subtools asr graph "$exp/model" data/lang "$lm"
  subtools asr compute "${run[@]}" data/dev "$exp/outputs_dev"
  submit "$train_cmd" "$exp/log/tune.log" subtools asr tune "${unit[@]}" "$exp/model" data/dev "$exp/outputs_dev"
  subtools asr decode "${run[@]}" data/test "$exp/decode_test"
fi

if stage 5 "Score"; then
  out=$exp/decode_test
  needs 4 "$out/text"
  subtools asr wer --results "$exp/results.json" "${unit[@]}" --alignments "$out/per_utt" data/test "$out"
  subtools report "$exp"
fi
