#!/usr/bin/env bash
# Speaker verification on speechocean762 (Zhang et al., 2021; OpenSLR 101; CC BY 4.0).
# To compare settings without touching the test set, add --train-set train_rest --test-set dev.
. "$(dirname "$0")/utils/recipe.sh"

config=conf/xvector.yaml # The experiment's YAML file.
corpus=                  # The folder with WAVE, train and test. By default it is downloaded to corpus/.
train_set=train          # Or train_rest, which leaves dev out.
test_set="test"          # Or dev.
url=https://www.openslr.org/resources/101/speechocean762.tar.gz

. utils/parse_options.sh
begin 5 "$@"
backend_set=${train_set}_equalised  # So that the back end learns how one voice differs from device to device.

if stage 0 "Data directories and trials"; then
  [[ -n $corpus ]] || utils/download.sh "$url" corpus
  python3 local/prepare_data.py "${corpus:-corpus}" data
  subtools data validate --skip-feats data/{"$train_set","$test_set"}
  subtools data trials --same spk2gender --same spk2age_group "data/$test_set" "data/$test_set/trials"
  for set in "$train_set" "$test_set"; do
    python3 local/equalise.py "data/$set" "data/${set}_equalised"
  done
fi

if stage 1 "Features and VAD"; then
  needs 0 data/{"$train_set","$test_set"}/wav.scp
  subtools feats from-config "${prepare_flags[@]}" "$config" data/{"$train_set","$test_set"}
fi

if stage 2 "Training and validation examples"; then
  needs 1 "data/$train_set/feats.scp"
  subtools speaker prepare "${prepare_flags[@]}" "$config" "data/$train_set"
fi

if stage 3 "Train"; then
  needs 2 "data/$train_set/lists/train"
  subtools train "${train_flags[@]}" "$config" "data/$train_set" "$exp"
fi

if stage 4 "Extract embeddings"; then
  needs 3 "$exp/model"
  needs 0 "data/${test_set}_equalised/wav.scp"
  embed=(subtools speaker embed "${infer_flags[@]}" "$exp/model")
  "${embed[@]}" --config "$config" "${overrides[@]}" "data/$backend_set" "$exp/xvectors_$backend_set"
  for set in "$test_set" "${test_set}_equalised"; do
    "${embed[@]}" "data/$set" "$exp/xvectors_$set"
  done
fi

if stage 5 "Back end and scores"; then
  trials=data/$test_set/trials
  needs 4 "$exp"/xvectors_{"$backend_set","$test_set","${test_set}_equalised"}/xvector.scp
  # The test speakers, the only ones that the network has not heard, calibrate the model for `verify`.
  # That keeps the order of the scores, so the EER and minDCF do not depend on it.
  submit "$train_cmd" "$exp/log/backend.log" subtools speaker backend --config "$config" "${overrides[@]}" \
    --held-out "data/$test_set" "$exp/xvectors_$test_set" "$exp/model" "data/$backend_set" "$exp/xvectors_$backend_set"
  for set in "$test_set" "${test_set}_equalised"; do
    submit "$train_cmd" "$exp/log/score_$set.log" \
      subtools speaker score "$exp/model" "$trials" "$exp/xvectors_$set" "$exp/xvectors_$set" "$exp/scores_$set"
    subtools speaker eval --details --results "$exp/results.json" --name "$set" "$trials" "$exp/scores_$set"
  done
  subtools report "$exp"
fi
