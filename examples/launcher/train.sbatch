#!/bin/bash
# One rank for each GPU of the allocation: sbatch train.sbatch PROGRAM [ARGS...]
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --time=24:00:00
# Every rank gets SIGUSR1 two minutes before the time is up. A program with no handler for it ends then.
#SBATCH --signal=B:USR1@120

# With exec, the signal reaches muster and not this shell. Do not put srun in front: muster runs it itself.
exec muster --max-restarts 3 "$@"
