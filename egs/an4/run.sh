#!/usr/bin/env bash
# Speech recognition on AN4 (Carnegie Mellon University): spelt words and numbers, with its own lexicon and word loop.
# To compare settings without touching the test set, add --train-set train_rest --test-set dev.
# To choose the search's weights, add --train-set train_rest --dev-set dev.
. "$(dirname "$0")/utils/recipe.sh"

config=conf/tdnnf.yaml # The experiment's YAML file.
corpus=                # The folder with etc and wav. By default it is downloaded to corpus/.
train_set=train        # Or train_rest, which leaves dev out.
test_set="test"        # Or dev.
own_phones=20          # Words this frequent get phones of their own; 0 is none.
dev_set=               # If given, the next two are chosen on it.
lm_weight=1            # The network's outputs are divided by it.
insertion_penalty=0    # A cost for each word.
url=https://github.com/cmusphinx/an4/archive/HEAD.tar.gz

. utils/parse_options.sh
# Experiments with other phones must not share a lang.
lang=data/lang
if [[ $train_set != train || $own_phones != 20 ]]; then
  lang+=_${train_set}_$own_phones
  set+=("lang=$lang")
fi
begin 5 "$@"
sets=("data/$train_set" ${dev_set:+"data/$dev_set"} "data/$test_set")

if stage 0 "Data directories"; then
  [[ -n $corpus ]] || utils/download.sh "$url" corpus
  python3 local/prepare_data.py "${corpus:-corpus}" data
  subtools data validate --skip-feats "${sets[@]}"
fi

if stage 1 "Features"; then
  needs 0 "${sets[@]/%//wav.scp}"
  subtools feats from-config "${prepare_flags[@]}" "$config" "${sets[@]}"
fi

if stage 2 "Lexicon, i-vectors and supervision"; then
  needs 1 "data/$train_set/feats.scp"
  subtools asr lang --lexicon data/local/lexicon.txt --text "data/$train_set" --own-phones "$own_phones" "$lang"
  subtools asr supervision "${prepare_flags[@]}" "$config" "data/$train_set"
fi

if stage 3 "Train"; then
  needs 2 "data/$train_set/lists/asr_train"
  subtools train "${train_flags[@]}" "$config" "data/$train_set" "$exp"
fi

if stage 4 "Graph and decoding"; then
  needs 3 "$exp/model"
  lang=$(subtools config --get lang "$exp/config.yaml")
  submit "$train_cmd" "$exp/log/graph.log" subtools asr graph \
    --lm-weight="$lm_weight" --insertion-penalty="$insertion_penalty" "$exp/model" "$lang" data/local/lm.arpa
  if [[ -n $dev_set ]]; then
    subtools asr compute "${infer_flags[@]}" "$exp/model" "data/$dev_set" "$exp/outputs_$dev_set"
    submit "$train_cmd" "$exp/log/tune.log" subtools asr tune "$exp/model" "data/$dev_set" "$exp/outputs_$dev_set"
  fi
  subtools asr decode "${infer_flags[@]}" "$exp/model" "data/$test_set" "$exp/decode_$test_set"
fi

if stage 5 "Score"; then
  out=$exp/decode_$test_set
  needs 4 "$out/text"
  subtools asr wer --results "$exp/results.json" --name "$test_set" --alignments "$out/per_utt" "data/$test_set" "$out"
  subtools report "$exp"
fi
