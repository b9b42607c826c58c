#!/usr/bin/env bash
# Mandarin speech recognition on AISHELL-1 (Bu et al., 2017; OpenSLR 33), with a trigram of the training text.
. "$(dirname "$0")/utils/recipe.sh"

config=conf/tdnnf.yaml # The experiment's YAML file.
corpus=                # The folder with data_aishell and resource_aishell. By default 16 GB are downloaded to corpus/.
url=https://www.openslr.org/resources/33

. utils/parse_options.sh
begin 5 "$@"

if stage 0 "Data directories"; then
  for part in resource_aishell data_aishell; do
    [[ -n $corpus ]] || utils/download.sh "$url/$part.tgz" "corpus/$part"
  done
  python3 local/prepare_data.py "${corpus:-corpus}" data
  subtools data validate --skip-feats data/{train,dev,test}
fi

if stage 1 "Features"; then
  needs 0 data/{train,dev,test}/wav.scp
  subtools feats from-config "${prepare_flags[@]}" "$config" data/{train,dev,test}
fi

if stage 2 "Lexicon, language model, i-vectors and supervision"; then
  needs 1 data/train/feats.scp
  subtools asr lang --lexicon data/local/lexicon.txt data/lang
  submit "$train_cmd" data/local/lm.log subtools asr lm --order 3 --lang data/lang data/train data/local/lm.arpa.gz
  subtools asr supervision "${prepare_flags[@]}" "$config" data/train
fi

if stage 3 "Train"; then
  needs 2 data/train/lists/asr_train
  subtools train "${train_flags[@]}" "$config" data/train "$exp"
fi

if stage 4 "Graph and decoding"; then
  needs 3 "$exp/model"
  submit "$train_cmd" "$exp/log/graph.log" subtools asr graph "$exp/model" data/lang data/local/lm.arpa.gz
  subtools asr compute "${infer_flags[@]}" "$exp/model" data/tune "$exp/outputs_tune"
  submit "$train_cmd" "$exp/log/tune.log" subtools asr tune --characters "$exp/model" data/tune "$exp/outputs_tune"
  for set in dev test; do
    subtools asr decode "${infer_flags[@]}" "$exp/model" "data/$set" "$exp/decode_$set"
  done
fi

if stage 5 "Score"; then
  for set in dev test; do
    out=$exp/decode_$set
    needs 4 "$out/text"
    subtools asr wer --results "$exp/results.json" --name "$set" --characters --alignments "$out/per_utt" \
      "data/$set" "$out"
  done
  subtools report "$exp"
fi
