#!/usr/bin/env bash
# Speech recognition on AN4 (Carnegie Mellon University): spelt words and numbers, with its own lexicon and word loop.
# To compare settings without touching the test set, add --train-set train_rest --test-set dev.
# To choose the search's weights, add --train-set train_rest --dev-set dev.
# Usage: bash run.sh [--stage 0] [--endstage 5] [--config conf/tdnnf.yaml] [--set key.sub=value]... [--exp DIR]
#          [--corpus DIR] [--nj N] [--cmd CMD] [--gpu-id N] [--omp-num-threads N] [--restart]
#          [--own-phones N] [--lm-weight W] [--insertion-penalty P]
. "$(dirname "$0")/utils/recipe.sh"

stage=0
endstage=5
config=conf/tdnnf.yaml
exp=            # By default exp/ and the config's name.
nj=$(nproc)
corpus=         # The folder with etc and wav. By default it is downloaded to corpus/.
url=https://github.com/cmusphinx/an4/archive/HEAD.tar.gz
train_set=train
own_phones=20   # Words this frequent get phones of their own; 0 is none.
dev_set=        # If given, the next two are chosen on it.
lm_weight=1
insertion_penalty=0
test_set="test"

. utils/parse_options.sh
begin 5 "$@"
sets=("$train_set" ${dev_set:+"$dev_set"} "$test_set")

if stage 0 "Data directories"; then
  [[ -n $corpus ]] || utils/download.sh "$url" corpus
  python3 local/prepare_data.py "${corpus:-corpus}" data
  for set in "${sets[@]}"; do
    subtools data validate --skip-feats "data/$set"
  done
fi

if stage 1 "Features"; then
  for set in "${sets[@]}"; do
    needs 0 "data/$set/wav.scp"
    subtools feats from-config "${overrides[@]}" --nj "$nj" --cmd "$train_cmd" "$config" "data/$set"
  done
fi

if stage 2 "Lexicon, i-vectors and supervision"; then
  needs 1 "data/$train_set/feats.scp"
  subtools asr lang --lexicon data/local/lexicon.txt --text "data/$train_set" --own-phones "$own_phones" data/lang
  subtools asr supervision "${overrides[@]}" --nj "$nj" --cmd "$train_cmd" "$config" "data/$train_set"
fi

if stage 3 "Train"; then
  needs 2 "data/$train_set/lists/asr_train"
  subtools train "${train_flags[@]}" "$config" "data/$train_set" "$exp"
fi

if stage 4 "Graph and decoding"; then
  needs 3 "$exp/model"
  run=("${device[@]}" --nj "$nj" --cmd "$decode_cmd" "$exp/model")
  submit "$train_cmd" "$exp/log/graph.log" subtools asr graph \
    --lm-weight="$lm_weight" --insertion-penalty="$insertion_penalty" "$exp/model" data/lang data/local/lm.arpa
  if [[ -n $dev_set ]]; then
    subtools asr compute "${run[@]}" "data/$dev_set" "$exp/outputs_$dev_set"
    submit "$train_cmd" "$exp/log/tune.log" subtools asr tune "$exp/model" "data/$dev_set" "$exp/outputs_$dev_set"
  fi
  subtools asr decode "${run[@]}" "data/$test_set" "$exp/decode_$test_set"
fi

if stage 5 "Score"; then
  out=$exp/decode_$test_set
  needs 4 "$out/text"
  subtools asr wer --results "$exp/results.json" --name "$test_set" --alignments "$out/per_utt" "data/$test_set" "$out"
  subtools report "$exp"
fi
