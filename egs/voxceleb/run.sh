#!/usr/bin/env bash
# Trains on VoxCeleb2 and tests on VoxCeleb1's O, E and H lists. README.md says how to lay the corpora out.
. "$(dirname "$0")/utils/recipe.sh"

config=conf/resnet34.yaml # The experiment's YAML file.
corpus=                   # The folder with voxceleb1, voxceleb2, musan and RIRS_NOISES.
backend_utts=50           # Of each training speaker, for the mean and the cohort.

. utils/parse_options.sh
begin 5 "$@"

if stage 0 "Data directories and trials"; then
  [[ -n $corpus ]] || die "give --corpus; VoxCeleb is not free to download, and $PWD/README.md says how to get it"
  python3 local/prepare_data.py "$corpus" data
  # shellcheck disable=SC2086
  $train_cmd JOB=1:"$nj" data/log/convert.JOB.log python3 local/convert.py data/local/conversions.json JOB "$nj"
  subtools data subset --per-spk data/train "$backend_utts" data/backend
  [[ ! -d data/dev ]] || subtools data trials --max-trials 2000000 data/dev data/dev/trials
fi

if stage 1 "Check the audio; features are computed as it is read"; then
  for set in train vox1; do
    needs 0 "data/$set/wav.scp"
    submit "$train_cmd" "data/log/validate_$set.log" subtools data validate --skip-feats "data/$set"
  done
fi

if stage 2 "Training and validation examples"; then
  needs 0 data/train/wav.scp
  subtools speaker prepare "${prepare_flags[@]}" "$config" data/train
fi

if stage 3 "Train"; then
  needs 2 data/train/lists/train
  subtools train "${train_flags[@]}" "$config" data/train "$exp"
fi

if stage 4 "Extract embeddings"; then
  needs 3 "$exp/model"
  embed=(subtools speaker embed "${infer_flags[@]}" "$exp/model")
  "${embed[@]}" --config "$config" "${overrides[@]}" data/backend "$exp/xvectors_backend"
  "${embed[@]}" data/vox1 "$exp/xvectors_vox1"
  [[ ! -d data/dev ]] || "${embed[@]}" data/dev "$exp/xvectors_dev"
fi

if stage 5 "Back end and scores"; then
  needs 4 "$exp"/xvectors_{backend,vox1}/xvector.scp
  held_out=() vox1=$exp/xvectors_vox1
  [[ ! -d data/dev ]] || held_out=(--held-out data/dev "$exp/xvectors_dev")
  submit "$train_cmd" "$exp/log/backend.log" subtools speaker backend --config "$config" "${overrides[@]}" \
    "${held_out[@]}" "$exp/model" data/backend "$exp/xvectors_backend"
  for list in O E H; do
    submit "$train_cmd" "$exp/log/score_$list.log" \
      subtools speaker score "$exp/model" "data/vox1/trials_$list" "$vox1" "$vox1" "$exp/scores_vox1_$list"
    subtools speaker eval --details --results "$exp/results.json" --name "vox1_$list" \
      "data/vox1/trials_$list" "$exp/scores_vox1_$list"
  done
  subtools report "$exp"
fi
