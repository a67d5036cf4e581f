#!/bin/sh
# Runs an elastic program under Slurm, with a coordinator on the job's first node:
#
#   sbatch --nodes=4 elastic.sbatch ./elastic -pause 100ms
#
# Every node needs kolo on its PATH, and the secret's file.
#
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill

export KOLO_SECRET_FILE="${KOLO_SECRET_FILE:-$HOME/.kolo-secret}"
port=$((20000 + SLURM_JOB_ID % 10000))
KOLO_COORDINATOR=$(hostname):$port
export KOLO_COORDINATOR

kolo coordinator --listen ":$port" --min-np "${MIN_NP:-1}" --max-np "$SLURM_NTASKS" &
coordinator=$!

# The flags keep the other tasks going when one ends or its node fails. Slurm replaces
# no task, so each starts its worker again, up to three times, while the job is on.
srun --no-kill --kill-on-bad-exit=0 --wait=0 sh -c '
	for try in 1 2 3 4; do
		"$@" && exit
		kolo status --coordinator "$KOLO_COORDINATOR" >/dev/null || break
	done
	exit 1' sh "$@"

# srun fails if any task did, so the coordinator's status is the job's. It is 0 only if the work is done.
kill "$coordinator" 2>/dev/null
wait "$coordinator"
