#!/usr/bin/env bash
# Trains on several machines, with a GPU for each rank. Give each machine as many tasks as GPUs.
#
#   sbatch jobs/multi-node.sbatch CONFIG.ini [--section.key VALUE ...]
#
# Set run.precision = bf16 in the config, or the GPUs' tensor cores stay unused.
# Flags given to sbatch, such as --partition or --time, override those below.
#SBATCH --job-name=skerry
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm runs a copy of this file, so the rest is found on PATH, or in the checkout that it was submitted from.
if command -v skerry-job >/dev/null; then exec skerry-job --run.device cuda "$@"; fi
if [[ -x scripts/env && -x jobs/skerry-job ]]; then exec scripts/env skerry-job --run.device cuda "$@"; fi
echo "error: skerry is not on PATH; submit with 'scripts/env sbatch ...', or add the installed bin/ to PATH" >&2
exit 2
