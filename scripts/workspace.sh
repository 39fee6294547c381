# shellcheck shell=bash
# Activates the environment, and defines $root, $build_dir and build. Sourced by the other scripts.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/conda.sh
source "$root/scripts/conda.sh"
# shellcheck source=scripts/compiling.sh
source "$root/scripts/compiling.sh"

variant=${SKERRY_VARIANT:-$([[ -e /dev/nvidiactl ]] && echo cuda || echo cpu)}
case $variant in
  cpu) prefix=$(environment "$root/environment.yml") ;;
  cuda) prefix=$(environment "$root/environment-cuda.yml") ;;
  *) die "SKERRY_VARIANT must be cpu or cuda, got '$variant'" ;;
esac
build_dir=$root/build/$variant-$(basename "$prefix")
export PATH=$build_dir/bin:$root/scripts/bin:$prefix/bin:$PATH CONDA_PREFIX=$prefix
export PYTHONPATH=$root/analysis${PYTHONPATH:+:$PYTHONPATH} PYTHONNOUSERSITE=1
# shellcheck source=scripts/mpirun.sh
source "$root/scripts/mpirun.sh"

build_unlocked() {
  use_ccache "$root"
  if [[ ! -e $build_dir/build.ninja ]]; then
    cmake -S "$root" -B "$build_dir" -G Ninja -DSKERRY_TESTS=ON -DSKERRY_WERROR=ON \
      -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_C_COMPILER="$prefix/bin/gcc" -DCMAKE_CXX_COMPILER="$prefix/bin/g++" \
      -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_CXX_FLAGS=-fpch-preprocess >&2 || return
  fi
  NINJA_STATUS='[%f/%t] ' ninja -C "$build_dir" -j "$(build_jobs)" "$@" |
    { grep --line-buffered -v -e '^ninja: Entering' -e '^ninja: no work' -e 'Re-checking globbed' >&2 || true; } || return
  [[ -e $root/data/sample.txt ]] || python "$root/scripts/sample_text.py" "$root/data/sample.txt"
}

# Builds the given CMake targets.
build() {
  with_lock "$build_dir.lock" build_unlocked "$@" || die "the build failed; see the messages above"
}
