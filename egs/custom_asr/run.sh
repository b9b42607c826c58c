#!/usr/bin/env bash
# Speech recognition on your own audio and transcripts. README.md describes the layouts that --corpus takes.
. "$(dirname "$0")/utils/recipe.sh"

config=conf/tdnnf.yaml # The experiment's YAML file.
corpus=                # A folder of audio and transcripts, or Kaldi data directories.
verbatim=false         # Keep the transcripts' case and punctuation.
lexicon=               # Without one, words are pronounced as they are spelt.
lm=                    # An ARPA file. Without one, an n-gram is trained on the training transcripts.
lm_order=3             # Of that n-gram.
characters=false       # Tune and align by characters, as for Chinese.

. utils/parse_options.sh
[[ -z $lm ]] || lm=$(from_caller "$lm")
[[ -z $lm || -f $lm ]] || die "--lm $lm: no such file"
lang=data/lang
if [[ -n $lexicon ]]; then # Each lexicon has a lang of its own, so that experiments can differ in it.
  lexicon=$(from_caller "$lexicon")
  [[ -f $lexicon ]] || die "--lexicon $lexicon: no such file"
  lang+=_$(cksum <"$lexicon" | cut -d ' ' -f 1)
  set+=("lang=$lang")
fi
begin 5 "$@"
unit=()
! $characters || unit=(--characters)

if stage 0 "Data directories"; then
  [[ -n $corpus ]] || die "give --corpus, a folder of audio and transcripts; see $PWD/README.md"
  python3 local/prepare_data.py "$corpus" data "$verbatim" ${lexicon:+"$lexicon"}
  subtools data validate --skip-feats data/{train,dev,test}
fi

if stage 1 "Features"; then
  needs 0 data/{train,dev,test}/wav.scp
  subtools feats from-config "${prepare_flags[@]}" "$config" data/{train,dev,test}
fi

if stage 2 "Lexicon, language model, i-vectors and supervision"; then
  needs 1 data/train/feats.scp
  subtools asr lang ${lexicon:+"--lexicon=$lexicon"} --text data/train "$lang"
  [[ -n $lm ]] || submit "$train_cmd" "$lang/lm.log" \
    subtools asr lm --order "$lm_order" --lang "$lang" data/train "$lang/lm.arpa.gz"
  subtools asr supervision "${prepare_flags[@]}" "$config" data/train
fi

if stage 3 "Train"; then
  needs 2 data/train/lists/asr_train "$lang"
  subtools train "${train_flags[@]}" "$config" data/train "$exp"
fi

if stage 4 "Graph and decoding"; then
  needs 3 "$exp/model"
  [[ -n $lexicon ]] || lang=$(subtools config --get lang "$exp/config.yaml")
  needs 2 "$lang" "${lm:=$lang/lm.arpa.gz}"
  submit "$train_cmd" "$exp/log/graph.log" subtools asr graph "$exp/model" "$lang" "$lm"
  subtools asr compute "${infer_flags[@]}" "$exp/model" data/dev "$exp/outputs_dev"
  submit "$train_cmd" "$exp/log/tune.log" subtools asr tune "${unit[@]}" "$exp/model" data/dev "$exp/outputs_dev"
  subtools asr decode "${infer_flags[@]}" "$exp/model" data/test "$exp/decode_test"
fi

if stage 5 "Score"; then
  out=$exp/decode_test
  needs 4 "$out/text"
  subtools asr wer --results "$exp/results.json" "${unit[@]}" --alignments "$out/per_utt" data/test "$out"
  subtools report "$exp"
  suggest asr transcribe "$(realpath "$exp/model")" talk.wav
fi
