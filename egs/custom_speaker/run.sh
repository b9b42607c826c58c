#!/usr/bin/env bash
# Speaker verification on your own audio. README.md describes the layouts that --corpus takes.
. "$(dirname "$0")/utils/recipe.sh"

config=conf/xvector.yaml # The experiment's YAML file.
corpus=                  # A folder of audio for each speaker, or Kaldi data directories.

. utils/parse_options.sh
begin 5 "$@"

if stage 0 "Data directories and trials"; then
  [[ -n $corpus ]] || die "give --corpus, with a folder of audio for each speaker; see $PWD/README.md"
  python3 local/prepare_data.py "$corpus" data
  subtools data validate --skip-feats data/{train,dev,test}
fi

# The held-out sets are read only once, so their features are not stored.
if stage 1 "Features and VAD"; then
  needs 0 data/train/utt2spk
  if [[ -e data/train/wav.scp ]]; then
    subtools feats from-config "${prepare_flags[@]}" "$config" data/train
  fi
fi

if stage 2 "Training and validation examples"; then
  needs 1 data/train/feats.scp
  subtools speaker prepare "${prepare_flags[@]}" "$config" data/train
fi

if stage 3 "Train"; then
  needs 2 data/train/lists/train
  python3 local/check_held_out.py "$config" "${overrides[@]#--set=}"
  subtools train "${train_flags[@]}" "$config" data/train "$exp"
fi

if stage 4 "Extract embeddings"; then
  needs 3 "$exp/model"
  embed=(subtools speaker embed "${infer_flags[@]}" "$exp/model")
  "${embed[@]}" --config "$config" "${overrides[@]}" data/train "$exp/xvectors_train"
  "${embed[@]}" data/dev "$exp/xvectors_dev"
  "${embed[@]}" data/test "$exp/xvectors_test"
fi

if stage 5 "Back end and scores"; then
  needs 4 "$exp"/xvectors_{train,dev,test}/xvector.scp
  submit "$train_cmd" "$exp/log/backend.log" subtools speaker backend --config "$config" "${overrides[@]}" \
    --held-out data/dev "$exp/xvectors_dev" "$exp/model" data/train "$exp/xvectors_train"
  submit "$train_cmd" "$exp/log/score.log" \
    subtools speaker score "$exp/model" data/test/trials "$exp/xvectors_test" "$exp/xvectors_test" "$exp/scores_test"
  subtools speaker eval --details --calibrated --results "$exp/results.json" data/test/trials "$exp/scores_test"
  subtools report "$exp"
  suggest speaker verify "$(realpath "$exp/model")" a.wav b.wav
fi
