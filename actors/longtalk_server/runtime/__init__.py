"""What every replica needs to run: Serve handles, the job worker, logging and start-up."""
