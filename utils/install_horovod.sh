#!/usr/bin/env bash
# Usage: utils/install_horovod.sh
# Builds Horovod against the torch that subtools uses, and installs it there. It needs cmake, make and g++.
# The wheel is kept in ~/.cache/subtools, so only the first time takes minutes. Run it again after upgrading torch.
# On a machine with a GPU it builds for NCCL, which needs the CUDA toolkit. Elsewhere, HOROVOD_GPU_OPERATIONS=NCCL
# asks for that, and Horovod's other build variables apply too.
set -euo pipefail
version=0.28.1
. "$(dirname "$0")/environment.sh"
command -v subtools >/dev/null || "$subtools_root/utils/install.sh"
python=$(dirname "$(readlink -f "$(command -v subtools)")")/python3

if nvidia-smi --list-gpus &>/dev/null; then export HOROVOD_GPU_OPERATIONS=${HOROVOD_GPU_OPERATIONS-NCCL}; fi
export HOROVOD_WITH_PYTORCH=1 HOROVOD_WITHOUT_TENSORFLOW=1 HOROVOD_WITHOUT_MXNET=1 HOROVOD_WITH_GLOO=1
[[ -n ${HOROVOD_WITH_MPI:-} ]] || export HOROVOD_WITHOUT_MPI=1

built_for=$("$python" -c 'import sysconfig, importlib.metadata as m; print(m.version("torch"), sysconfig.get_config_var("SOABI"))')
key=$({ echo "$built_for"; env | grep ^HOROVOD_ | sort; cat "$0"; } | sha256sum)
wheels=${XDG_CACHE_HOME:-$HOME/.cache}/subtools/horovod-$version-${key:0:12}

if [[ ! -d $wheels ]]; then
  for tool in cmake make "${CXX:-g++}"; do
    command -v "$tool" >/dev/null || { echo "$0: building Horovod needs $tool" >&2; exit 1; }
  done
  echo "Building Horovod $version for torch $built_for; this takes a few minutes" >&2
  mkdir -p "${wheels%/*}"
  work=$(mktemp -d "$wheels.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  cd "$work"
  "$python" -m pip install --quiet 'setuptools>=70.1' packaging
  "$python" -m pip download --quiet --no-deps --no-binary horovod --no-build-isolation "horovod==$version"
  tar -xzf "horovod-$version.tar.gz" --strip-components 1

  # Today's torch headers need a newer C++ than Horovod asks for. Debugging symbols would only slow the build.
  sed -i 's/CXX_STANDARD 14/CXX_STANDARD 17/; s/REPLACE "-O2" "-O3"/REPLACE " -g" ""/' CMakeLists.txt
  sed -i 's/CXX_STANDARD 14/CXX_STANDARD 20/' horovod/torch/CMakeLists.txt
  # PyPI's torch is a CUDA build even where there is no GPU, and Horovod would then want the whole toolkit.
  [[ -n ${HOROVOD_GPU_OPERATIONS:-} ]] ||
    sed -i 's/^string(TOUPPER .* Pytorch_CUDA)$/set(Pytorch_CUDA FALSE)/' cmake/Modules/FindPytorch.cmake

  # The policy variable lets CMake 4 read the bundled Gloo.
  MAKEFLAGS=${MAKEFLAGS:--j$(nproc)} CMAKE_POLICY_VERSION_MINIMUM=3.5 \
    "$python" -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir wheels .
  mv -T wheels "$wheels"
fi
cd "$wheels" # Python would take the source, if it is in the working directory, for the installed package.
"$python" -m pip install --quiet --force-reinstall --no-deps "$wheels"/*.whl
"$python" -m pip install --quiet "$wheels"/*.whl # Its dependencies.
"$python" -c 'import horovod.torch.mpi_ops'
