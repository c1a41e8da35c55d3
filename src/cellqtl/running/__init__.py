"""What surrounds any command's work: launching it, running its jobs, and resuming it."""
