"""What every replica needs to run: Serve handles, the job worker, fairness, logging and start-up."""
