#!/bin/bash
# One rank for each GPU of the allocation: sbatch train.sbatch PROGRAM [ARGS...]
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --time=24:00:00
# Every rank gets SIGUSR1 two minutes before the time is up. A program of the runtime saves and exits then; one with no
# handler just ends. Either way the job goes back into the queue, and its next run adds to the same output file.
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
# The job keeps its other nodes if one fails. Add --min-ranks below to go on with them.
#SBATCH --no-kill

# With exec, the signal reaches muster and not this shell. Do not put srun in front: muster runs it itself.
exec muster --max-restarts 3 --requeue "$@"
