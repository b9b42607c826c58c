#!/usr/bin/env bash
# Speaker verification on synthetic voices: offline, and done in a minute.
# Usage: bash run.sh [--stage 0] [--endstage 5] [--config conf/xvector.yaml] [--set key.sub=value]... [--exp DIR]
#          [--corpus DIR] [--nj N] [--cmd CMD] [--gpu-id N] [--omp-num-threads N] [--restart]
. "$(dirname "$0")/utils/recipe.sh"

stage=0
endstage=5
config=conf/xvector.yaml
exp=            # By default exp/ and the config's name.
nj=$(nproc)
corpus=         # Where the voices are written; by default corpus/.
train_set=train
test_set="test"

. utils/parse_options.sh
begin 5 "$@"

if stage 0 "Synthesise voices"; then
  python3 local/prepare_data.py "${corpus:-corpus}" data
  subtools data validate --skip-feats data/train
  subtools data validate --skip-feats data/test
  subtools data trials data/test data/test/trials
fi

if stage 1 "Features and VAD"; then
  for set in "$train_set" "$test_set"; do
    needs 0 "data/$set/wav.scp"
    subtools feats from-config "${overrides[@]}" --nj "$nj" --cmd "$train_cmd" "$config" "data/$set"
  done
fi

if stage 2 "Training and validation examples"; then
  needs 1 "data/$train_set/feats.scp"
  subtools speaker prepare "${overrides[@]}" --nj "$nj" --cmd "$train_cmd" "$config" "data/$train_set"
fi

if stage 3 "Train"; then
  needs 2 "data/$train_set/lists/train"
  subtools train "${train_flags[@]}" "$config" "data/$train_set" "$exp"
fi

if stage 4 "Extract embeddings"; then
  needs 3 "$exp/model"
  for set in "$train_set" "$test_set"; do
    subtools speaker embed "${device[@]}" --nj "$nj" --cmd "$decode_cmd" "$exp/model" "data/$set" "$exp/xvectors_$set"
  done
fi

if stage 5 "Score"; then
  trials=data/$test_set/trials embeddings=$exp/xvectors_$test_set scores=$exp/scores_$test_set
  needs 4 "$exp/xvectors_$train_set/xvector.scp" "$embeddings/xvector.scp"
  submit "$train_cmd" "$exp/log/backend.log" \
    subtools speaker backend "$exp/model" "data/$train_set" "$exp/xvectors_$train_set"
  submit "$train_cmd" "$exp/log/score.log" \
    subtools speaker score "$exp/model" "$trials" "$embeddings" "$embeddings" "$scores"
  subtools speaker eval --results "$exp/results.json" --name "$test_set" "$trials" "$scores"
fi
