# shellcheck shell=bash
# What the builds share. Sourced by the other scripts, after conda.sh.

# With these, ccache serves any checkout, and also files that use a precompiled header. $1 is the checkout.
use_ccache() {
  export CCACHE_BASEDIR=$1 CCACHE_DIR=${CCACHE_DIR:-${skerry_cache:?}/ccache}
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
}

# A compiler takes over 1 GB with LibTorch's headers, so memory limits the jobs too.
build_jobs() {
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$(awk -v cores="$(nproc)" \
    '/MemAvailable/ { n = int($2 / 1500000); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo)}"
}

# Prints the prefix of the environment that builds wheels of checkout $1 for Python $2.
wheel_environment() {
  local file=${skerry_cache:?}/wheel-environment.$$.yml status=0
  mkdir -p "$skerry_cache"
  sed "s/^  - python=.*/  - python=$2/" "$1/scripts/wheel-environment.yml" >"$file"
  (environment "$file") || status=$?
  rm "$file"
  return "$status"
}
